{{- define "stowage.applianceHost" -}}
{{ include "stowage.name" . }}-appliance.{{ .Release.Namespace }}.svc
{{- end }}

{{/*
The in-cluster appliance's certificate and tokens, as a Secret's data. They are generated at the first
install, and read back at an upgrade. Several templates need the same random values, and templates
share nothing but .Values, so the first caller stores them there.
*/}}
{{- define "stowage.credentials" -}}
{{- if not (hasKey .Values.appliance "credentials") -}}
  {{- $data := (lookup "v1" "Secret" .Release.Namespace (printf "%s-appliance" (include "stowage.name" .))).data -}}
  {{- if not $data -}}
    {{- $ca := genCA "Stowage in-cluster CA" 3650 -}}
    {{- $cert := genSignedCert "stowage" (list "127.0.0.1") (list (include "stowage.applianceHost" .) "localhost") 3650 $ca -}}
    {{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc (print $cert.Cert $ca.Cert)) "tls.key" (b64enc $cert.Key)
          "provisioner" (randAlphaNum 48 | b64enc) "node" (randAlphaNum 48 | b64enc) -}}
  {{- end -}}
  {{- $_ := set .Values.appliance "credentials" $data -}}
{{- end -}}
{{- toYaml .Values.appliance.credentials -}}
{{- end }}

{{/* The file of `stowage csi --appliances`, with one role's tokens. Takes (list $ ROLE). */}}
{{- define "stowage.appliances" -}}
{{- $root := first . -}}
{{- $token := printf "%sToken" (last .) -}}
{{- $appliances := dict -}}
{{- range $name, $appliance := $root.Values.appliances -}}
  {{- $_ := set $appliances $name (pick $appliance "server" "ca" "storageNetwork" "nat" $token) -}}
{{- end -}}
{{- if $root.Values.appliance.enabled -}}
  {{- $data := include "stowage.credentials" $root | fromYaml -}}
  {{- $_ := set $appliances "in-cluster" (dict "server" (printf "https://%s:8460" (include "stowage.applianceHost" $root))
        "ca" (get $data "ca.crt" | b64dec) "nat" true $token (get $data (last .) | b64dec)) -}}
{{- end -}}
{{- toYaml (dict "appliances" $appliances "defaultAppliance" $root.Values.defaultAppliance) -}}
{{- end }}
