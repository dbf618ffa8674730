{{- /* Validates what values.schema.json cannot express. This file renders nothing. */ -}}
{{- $appliance := .Values.appliance -}}
{{- $classes := include "stowage.classes" . | fromYaml -}}
{{- $names := keys (.Values.appliances | default dict) | sortAlpha -}}
{{- if $appliance.enabled -}}
  {{- if has "in-cluster" $names }}{{ fail "appliances.in-cluster is reserved for the appliance in the pod; choose another name" }}{{ end -}}
  {{- $names = append $names "in-cluster" -}}
{{- else if or $appliance.smb $appliance.shares -}}
  {{- fail "appliance.smb and appliance.shares need appliance.enabled=true" -}}
{{- end -}}

{{- if or .Values.controller.existingSecret .Values.node.existingSecret -}}
  {{- if or $names .Values.defaultAppliance (not .Values.controller.existingSecret) (not .Values.node.existingSecret) -}}
    {{- fail "controller.existingSecret and node.existingSecret must be set together, and without appliances, defaultAppliance and appliance.enabled" -}}
  {{- end -}}
{{- else if not $names -}}
  {{- fail "no appliance is configured; pass the file that `stowage kubernetes connect` prints with -f, or set appliance.enabled=true" -}}
{{- else -}}
  {{- if and .Values.defaultAppliance (not (has .Values.defaultAppliance $names)) -}}
    {{- fail (printf "defaultAppliance is %q; give one of %s" .Values.defaultAppliance (join ", " $names)) -}}
  {{- end -}}
  {{- range $name, $class := $classes -}}
    {{- $chosen := dig "parameters" "appliance" "" $class | default $.Values.defaultAppliance | default (ternary (first $names) "" (eq (len $names) 1)) -}}
    {{- if not (has $chosen $names) -}}
      {{- fail (printf "class %s needs one of the appliances %s; set defaultAppliance, or its parameter appliance" $name (join ", " $names)) -}}
    {{- end -}}
    {{- range $part := list "pool" "state" -}}
      {{- $claim := get $appliance $part -}}
      {{- if and (eq $chosen "in-cluster") (not $claim.existingClaim) (or (eq $claim.storageClassName $name) (and $class.default (not $claim.storageClassName))) -}}
        {{- fail (printf "the appliance's %s claim would use its own class %s; set appliance.%s.storageClassName to another class" $part $name $part) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- $used := compact (list $appliance.pool.existingClaim $appliance.state.existingClaim) -}}
{{- range $name, $share := $appliance.shares -}}
  {{- $used = append $used $share.existingClaim -}}
  {{- if and (eq $name $share.existingClaim) (eq ($share.namespace | default $.Release.Namespace) $.Release.Namespace) -}}
    {{- fail (printf "appliance.shares.%s would create a claim with the same name as its existingClaim; name it like %s-shared" $name $name) -}}
  {{- end -}}
{{- end -}}
{{- if ne (len $used) (len (uniq $used)) -}}
  {{- fail "appliance.pool, appliance.state and each of appliance.shares need a claim of their own" -}}
{{- end -}}
