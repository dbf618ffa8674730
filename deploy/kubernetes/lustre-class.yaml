# Volumes in the appliance's Lustre pool, which node1 and node2 mount with their own Lustre client.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: stowage-lustre
provisioner: csi.stowage.dev
allowVolumeExpansion: true
parameters:
  protocol: lustre
  fsName: lustre
  mgs: mgs-0.example.com@tcp
  mountPath: /mnt/lustre
allowedTopologies:
  - matchLabelExpressions:
      - key: topology.csi.stowage.dev/node
        values: [node1, node2]
---
# The same pool through the appliance, for nodes that have no client.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: stowage-lustre-nfs
provisioner: csi.stowage.dev
allowVolumeExpansion: true
parameters:
  protocol: nfs
  fsName: lustre
