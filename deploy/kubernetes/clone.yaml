# A copy of the claim db as it is now.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: db-copy
spec:
  storageClassName: stowage-block
  accessModes: [ReadWriteOnce]
  dataSource:
    kind: PersistentVolumeClaim
    name: db
  resources:
    requests:
      storage: 10Gi
