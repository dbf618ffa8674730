# `make package` runs nfpm on this file, in the directory that lay-out has populated.
name: stowage
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: admin
maintainer: The Stowage authors
homepage: https://stowage.dev
description: |-
  Storage appliance for bare-metal clusters
  Serves block volumes over iSCSI and shared files over NFS and SMB, from local
  disks or a Lustre mount, with a REST API, a web UI and a CSI driver.

# No package owns /var/lib/stowage, so neither an upgrade nor a removal touches the data.
contents:
  # This lists only files, because on RPM systems the directories belong to other packages.
  - { src: usr, dst: /usr }
  - { src: etc/stowage/stowage.yaml, dst: /etc/stowage/stowage.yaml, type: config|noreplace }

scripts:
  postinstall: after-install
  preremove: before-remove

overrides:
  deb:
    recommends: [restic]
    suggests: [qemu-utils, samba, samba-vfs-modules, libnss-wrapper]
  rpm:
    recommends: [restic]
    suggests: [qemu-img, samba, samba-client, nss_wrapper]
