{{- /* Each share is a static volume whose handle is its name. Deleting its claim leaves the data in existingClaim. */ -}}
{{- range $share, $settings := .Values.appliance.shares }}
{{- $volume := printf "%s-%s" (include "stowage.name" $) $share }}
{{- $namespace := $settings.namespace | default $.Release.Namespace }}
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: {{ $volume }}
  labels: {{- include "stowage.labels" (list $ "share") | nindent 4 }}
spec:
  accessModes: [ReadWriteMany]
  capacity:
    storage: {{ include "stowage.quantity" $settings.size }}
  persistentVolumeReclaimPolicy: Retain
  storageClassName: ""
  claimRef: {namespace: {{ quote $namespace }}, name: {{ quote $share }}}
  csi:
    driver: csi.stowage.dev
    volumeHandle: {{ quote $share }}
    volumeAttributes: {protocol: nfs}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ quote $share }}
  namespace: {{ quote $namespace }}
  labels: {{- include "stowage.labels" (list $ "share") | nindent 4 }}
spec:
  accessModes: [ReadWriteMany]
  storageClassName: ""
  volumeName: {{ $volume }}
  # A static claim's request can never change. Its capacity still shows the volume's size.
  resources:
    requests:
      storage: 1Mi
{{- end }}
