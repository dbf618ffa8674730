# A disk with ext4, for one node at a time.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: db
spec:
  storageClassName: stowage-block
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
