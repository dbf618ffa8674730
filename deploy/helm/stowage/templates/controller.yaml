{{- $name := printf "%s-controller" (include "stowage.name" .) -}}
{{- $provisioner := list "--extra-create-metadata" "--immediate-topology=false" -}}
{{- if regexMatch `^v[0-4]\.` (include "stowage.sidecarTag" (list $ "provisioner")) -}}
  {{- $provisioner = append $provisioner "--feature-gates=Topology=true" -}}
{{- end -}}
{{- /* Before 1.23 the kubelet applies fsGroup itself, and only to a PersistentVolume that has an fsType. */ -}}
{{- if semverCompare "<1.23.0-0" .Capabilities.KubeVersion.Version -}}
  {{- $provisioner = append $provisioner "--default-fstype=ext4" -}}
{{- end -}}
{{- /* Volumes grow while in use, so the resizer need not watch pods. */ -}}
{{- $sidecars := dict "provisioner" $provisioner "attacher" (list) "resizer" (list "--handle-volume-inuse-error=false") -}}
{{- if or .Values.snapshotClass.enabled (.Capabilities.APIVersions.Has "snapshot.storage.k8s.io/v1") -}}
  {{- $_ := set $sidecars "snapshotter" (list) -}}
{{- end -}}
{{- if .Values.groupSnapshots.enabled -}}
  {{- if regexMatch `^v([0-7]\.|8\.[01]\.)` (include "stowage.sidecarTag" (list $ "snapshotter")) -}}
    {{- fail "groupSnapshots.enabled needs csi-snapshotter v8.2 or later; set sidecars.tags.snapshotter" -}}
  {{- end -}}
  {{- $_ := set $sidecars "snapshotter" (list "--feature-gates=CSIVolumeGroupSnapshot=true") -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "stowage.metadata" (list $ "controller") | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "stowage.selector" (list $ "controller") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "stowage.labels" (list $ "controller") | nindent 8 }}
      annotations:
        checksum/appliances: {{ include "stowage.appliances" (list $ "provisioner") | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: plugin
    spec:
      {{- include "stowage.placement" (list $ .Values.controller) | nindent 6 }}
      serviceAccountName: {{ $name }}
      # A Service named stowage would set STOWAGE_* variables, which the binary would read as its settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: plugin
          {{- include "stowage.image" . | nindent 10 }}
          args: [csi, --mode=controller, "--endpoint=unix:///csi/csi.sock", --appliances=/etc/stowage-csi/appliances.yaml]
          {{- include "stowage.probes" . | nindent 10 }}
          resources: {{ toJson .Values.controller.resources }}
          securityContext: {{- include "stowage.unprivileged" . | nindent 12 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: appliances, mountPath: /etc/stowage-csi, readOnly: true}
        {{- range $sidecar, $args := $sidecars }}
        - name: {{ $sidecar }}
          image: {{ printf "%s/csi-%s:%s" $.Values.sidecars.registry $sidecar (include "stowage.sidecarTag" (list $ $sidecar)) | quote }}
          args: {{ concat (list "--csi-address=/csi/csi.sock" "--leader-election" "--timeout=90s") $args | toJson }}
          resources: {{ toJson $.Values.sidecars.resources }}
          securityContext: {{- include "stowage.unprivileged" $ | nindent 12 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        {{- end }}
      volumes:
        - {name: socket, emptyDir: {}}
        - name: appliances
          secret: {secretName: {{ .Values.controller.existingSecret | default $name | quote }}, defaultMode: 288} # 0440
