# Tells KubeVirt's Containerized Data Importer (CDI) how to claim a virtual machine's disk from each class.
# A profile has its class's name. CDI prefers the first entry, and live migration needs ReadWriteMany.
apiVersion: cdi.kubevirt.io/v1beta1
kind: StorageProfile
metadata:
  name: stowage-block
spec:
  cloneStrategy: csi-clone
  claimPropertySets:
    - {accessModes: [ReadWriteMany], volumeMode: Block}
    - {accessModes: [ReadWriteOnce], volumeMode: Block}
    - {accessModes: [ReadWriteOnce], volumeMode: Filesystem}
---
apiVersion: cdi.kubevirt.io/v1beta1
kind: StorageProfile
metadata:
  name: stowage-shared
spec:
  cloneStrategy: csi-clone
  claimPropertySets:
    - {accessModes: [ReadWriteMany], volumeMode: Filesystem}
