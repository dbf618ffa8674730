# A snapshot of the claim db, and a larger claim restored from it. Needs snapshotClass.enabled=true.
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata:
  name: db-monday
spec:
  volumeSnapshotClassName: stowage
  source:
    persistentVolumeClaimName: db
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: db-restored
spec:
  storageClassName: stowage-block
  accessModes: [ReadWriteOnce]
  dataSource:
    apiGroup: snapshot.storage.k8s.io
    kind: VolumeSnapshot
    name: db-monday
  resources:
    requests:
      storage: 20Gi
