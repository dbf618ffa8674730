# A volume that was created on the appliance: stowage volume create datasets --type file --size 100GiB
apiVersion: v1
kind: PersistentVolume
metadata:
  name: datasets
spec:
  storageClassName: ""
  accessModes: [ReadWriteMany]
  capacity:
    storage: 100Gi
  persistentVolumeReclaimPolicy: Retain
  csi:
    driver: csi.stowage.dev
    volumeHandle: datasets # Its ID, or a name that only one volume has.
    volumeAttributes:
      protocol: nfs
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: datasets
spec:
  storageClassName: ""
  volumeName: datasets
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
