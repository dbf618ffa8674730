# The settings of `stowage serve`. Each key is a flag's name: see `stowage serve --help`.
# After a change: systemctl restart stowage. Mounted clients pause, and carry on.

# Kubernetes nodes and browsers must reach the API. Beyond loopback it speaks TLS, and every call needs
# a token. 127.0.0.1:8460 keeps it to this machine.
api: ":8460"

# The name or address at which clients reach this machine. Default: that of the default route.
# advertise: nas.example.com

# SMB needs the samba package, with the system's own smbd turned off.
# smb: ":445"

# How long a deleted volume can be taken back.
# trash-keep: 72h
