apiVersion: v2
name: stowage
description: Stowage's CSI driver, and optionally the appliance itself
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.21.0-0"
keywords: [csi, iscsi, nfs, smb, lustre]
