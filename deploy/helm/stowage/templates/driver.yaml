{{- /*
From Kubernetes 1.23 the kubelet leaves fsGroup to the driver and ignores fsGroupPolicy. Older API servers refuse to
change the field, so an upgrade keeps its value wherever it has no effect.
*/ -}}
{{- $fsGroupPolicy := "ReadWriteOnceWithFSType" -}}
{{- if semverCompare ">=1.23.0-0" .Capabilities.KubeVersion.Version -}}
  {{- $installed := lookup "storage.k8s.io/v1" "CSIDriver" "" "csi.stowage.dev" -}}
  {{- $fsGroupPolicy = dig "spec" "fsGroupPolicy" $fsGroupPolicy $installed -}}
{{- end -}}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.stowage.dev
  labels: {{- include "stowage.labels" (list $ "driver") | nindent 4 }}
spec:
  # Attaching a volume grants it to a node, which keeps a second node off a ReadWriteOnce volume.
  attachRequired: true
  podInfoOnMount: false
  fsGroupPolicy: {{ $fsGroupPolicy }}
  volumeLifecycleModes: [Persistent]
{{- range $component, $role := dict "controller" "provisioner" "node" "node" }}
{{- if not (get $.Values $component).existingSecret }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "stowage.metadata" (list $ $component) | nindent 2 }}
data:
  appliances.yaml: {{ include "stowage.appliances" (list $ $role) | b64enc }}
{{- end }}
{{- end }}
