# A directory that pods on any node share over NFS.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: uploads
spec:
  storageClassName: stowage-shared
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 5Gi
