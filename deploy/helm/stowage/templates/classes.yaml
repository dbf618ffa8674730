{{- range $name, $class := include "stowage.classes" . | fromYaml }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ $name | quote }}
  labels: {{- include "stowage.labels" (list $ "driver") | nindent 4 }}
  {{- if $class.default }}
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
  {{- end }}
provisioner: csi.stowage.dev
allowVolumeExpansion: true
reclaimPolicy: {{ $class.reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ $class.volumeBindingMode | default "Immediate" }}
{{- with $class.mountOptions }}
mountOptions: {{ toJson . }}
{{- end }}
{{- with $class.allowedTopologies }}
allowedTopologies: {{ toJson . }}
{{- end }}
{{- with $class.parameters }}
parameters:
  {{- range $key, $value := . }}
  {{ $key | quote }}: {{ ternary (int64 $value) $value (kindIs "float64" $value) | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- if .Values.snapshotClass.enabled }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: {{ .Values.snapshotClass.name | quote }}
  labels: {{- include "stowage.labels" (list $ "driver") | nindent 4 }}
  {{- if .Values.snapshotClass.default }}
  annotations:
    snapshot.storage.kubernetes.io/is-default-class: "true"
  {{- end }}
driver: csi.stowage.dev
deletionPolicy: {{ .Values.snapshotClass.deletionPolicy }}
{{- end }}
