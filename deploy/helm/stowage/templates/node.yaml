{{- $kubelet := clean .Values.kubeletDir -}}
{{- $plugin := printf "%s/plugins/csi.stowage.dev" $kubelet -}}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "stowage.metadata" (list $ "node") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "stowage.selector" (list $ "node") | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {{- include "stowage.labels" (list $ "node") | nindent 8 }}
      annotations:
        checksum/appliances: {{ include "stowage.appliances" (list $ "node") | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: plugin
    spec:
      {{- include "stowage.placement" (list $ .Values.node) | nindent 6 }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A mount uses the network namespace in which it was created, and must keep working after this pod is gone.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # The plugin runs the host's own iscsiadm and Lustre client, in the host's namespaces.
      hostPID: true
      containers:
        - name: plugin
          {{- include "stowage.image" . | nindent 10 }}
          args: [csi, --mode=node, --in-pod, "--endpoint=unix:///csi/csi.sock", --appliances=/etc/stowage-csi/appliances.yaml, "--node-name=$(NODE_NAME)"]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          {{- include "stowage.probes" . | nindent 10 }}
          resources: {{ toJson .Values.node.resources }}
          securityContext: {privileged: true, runAsUser: 0}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: appliances, mountPath: /etc/stowage-csi, readOnly: true}
            - {name: kubelet, mountPath: {{ $kubelet | quote }}, mountPropagation: Bidirectional}
            - {name: dev, mountPath: /dev}
        - name: registrar
          image: {{ printf "%s/csi-node-driver-registrar:%s" .Values.sidecars.registry (include "stowage.sidecarTag" (list $ "registrar")) | quote }}
          args: [--csi-address=/csi/csi.sock, {{ printf "--kubelet-registration-path=%s/csi.sock" $plugin | quote }}]
          resources: {{ toJson .Values.sidecars.resources }}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seLinuxOptions: {type: spc_t} # To reach the socket of a privileged container.
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
      volumes:
        - {name: socket, hostPath: {path: {{ $plugin | quote }}, type: DirectoryOrCreate}}
        - {name: registration, hostPath: {path: {{ printf "%s/plugins_registry" $kubelet | quote }}, type: Directory}}
        - {name: kubelet, hostPath: {path: {{ $kubelet | quote }}, type: Directory}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - name: appliances
          secret: {secretName: {{ .Values.node.existingSecret | default (printf "%s-node" (include "stowage.name" .)) | quote }}, defaultMode: 256} # 0400
