# The settings of `stowage serve`. Each key is a flag's name: see `stowage serve --help`.
# After a change: systemctl restart stowage. Mounted clients pause, and then continue.

# Kubernetes nodes and browsers must reach the API. Except on loopback it uses TLS, and every call needs
# a token. 127.0.0.1:8460 restricts it to this machine.
api: ":8460"

# The name or address at which clients reach this machine. Default: that of the default route.
# advertise: nas.example.com

# SMB needs the system's own smbd turned off, and these packages:
#   Debian: samba samba-vfs-modules libnss-wrapper      RHEL: samba samba-client nss_wrapper
# smb: ":445"

# How long a deleted volume stays in the trash, where it can be undeleted.
# trash-keep: 72h
