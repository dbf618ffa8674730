{{/* The prefix of every object's name. The prefix, the longest suffix and a pod's revision hash must fit in 63 bytes. */}}
{{- define "stowage.name" -}}
{{- ternary .Release.Name (printf "%s-stowage" .Release.Name) (contains "stowage" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{/* The next two take (list $ COMPONENT). */}}
{{- define "stowage.selector" -}}
app.kubernetes.io/name: stowage
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "stowage.labels" -}}
{{ include "stowage.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* The metadata of a component's namespaced object. Takes (list $ COMPONENT). */}}
{{- define "stowage.metadata" -}}
name: {{ include "stowage.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "stowage.labels" . | nindent 2 }}
{{- end }}

{{/* An image tag cannot contain the "+" of a version such as 1.2.0+7, so `make image` writes it as "_". */}}
{{- define "stowage.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default (replace "+" "_" .Chart.AppVersion)) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* A pod's scheduling and image pull settings. Takes (list $ VALUES). */}}
{{- define "stowage.placement" -}}
{{- $values := last . -}}
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
priorityClassName: {{ $values.priorityClassName | quote }}
nodeSelector: {{ merge (dict) ($values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toJson }}
tolerations: {{ toJson $values.tolerations }}
affinity: {{ toJson $values.affinity }}
{{- end }}

{{- define "stowage.unprivileged" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* The plugin's probes. They use the socket, because a port on the host's network might be in use. */}}
{{- define "stowage.probes" -}}
{{- $probe := dict "command" (list "stowage" "csi" "probe" "--endpoint=unix:///csi/csi.sock") | toJson -}}
startupProbe: {exec: {{ $probe }}, periodSeconds: 2, timeoutSeconds: 10, failureThreshold: 60}
livenessProbe: {exec: {{ $probe }}, periodSeconds: 30, timeoutSeconds: 15, failureThreshold: 4}
{{- end }}

{{/* A sidecar's tag: the one given, or one that suits the cluster. Takes (list $ SIDECAR). */}}
{{- define "stowage.sidecarTag" -}}
{{- $version := (first .).Capabilities.KubeVersion.Version -}}
{{- $tags := dict "provisioner" "v3.6.4" "attacher" "v4.4.4" "resizer" "v1.9.4" "snapshotter" "v6.3.4" "registrar" "v2.9.0" -}}
{{- if semverCompare ">=1.34.0-0" $version -}}
  {{- $tags = dict "provisioner" "v6.3.0" "attacher" "v4.12.0" "resizer" "v2.2.1" "snapshotter" "v8.6.0" "registrar" "v2.17.0" -}}
{{- else if semverCompare ">=1.29.0-0" $version -}}
  {{- $tags = dict "provisioner" "v5.2.0" "attacher" "v4.8.0" "resizer" "v1.12.0" "snapshotter" "v8.2.0" "registrar" "v2.13.0" -}}
{{- end -}}
{{- get (first .).Values.sidecars.tags (last .) | default (get $tags (last .)) -}}
{{- end }}

{{/* Converts a size to a Kubernetes quantity: "10 GiB" becomes 10Gi. */}}
{{- define "stowage.quantity" -}}
{{- ternary (toString .) (toString (int64 .)) (kindIs "string" .) | nospace | trimSuffix "B" | quote -}}
{{- end }}

{{/* The classes that are enabled, as YAML. */}}
{{- define "stowage.classes" -}}
{{- $classes := deepCopy (.Values.classes | default dict) -}}
{{- if and .Values.appliance.enabled .Values.appliance.smb -}}
  {{- $classes = mergeOverwrite (dict "stowage-smb" (dict "parameters" (dict "protocol" "smb" "appliance" "in-cluster"))) $classes -}}
{{- end -}}
{{- range $name, $class := $classes -}}
  {{- if not (dig "enabled" true $class) }}{{ $_ := unset $classes $name }}{{ end -}}
{{- end -}}
{{- toYaml $classes -}}
{{- end }}
