# `make package` runs nfpm on this, in the folder that lay-out has filled.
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
  disks or a Lustre mount, with a REST API, a web page and a CSI driver.

# No package owns /var/lib/stowage, so neither an upgrade nor a removal touches the data.
contents:
  # Files alone: on RPM systems the folders belong to other packages.
  - { src: usr, dst: /usr }
  - { src: etc/stowage/stowage.yaml, dst: /etc/stowage/stowage.yaml, type: config|noreplace }

scripts:
  postinstall: after-install
  preremove: before-remove

overrides:
  deb:
    suggests: [samba, libnss-wrapper]
  rpm:
    suggests: [samba, nss_wrapper]
