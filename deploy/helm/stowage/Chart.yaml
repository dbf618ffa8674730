apiVersion: v2
name: stowage
description: Stowage's CSI driver, and optionally the appliance itself
type: application
# `make chart` sets both to the binary's version. A binary built without one reports "development".
version: 0.0.0-development
appVersion: development
kubeVersion: ">=1.21.0-0"
keywords: [csi, iscsi, nfs, smb, lustre]
