{{- /* Written by `make charts`, from deploy/charts.py. */ -}}
{{- define "muster.annotations" -}}
{{- $all := dict -}}
{{- range $key, $value := dict "fleet.muster.dev/proxy" .Values.proxy.url "fleet.muster.dev/no-proxy" .Values.proxy.noProxy "fleet.muster.dev/ca-bundle" .Values.proxy.ca "fleet.muster.dev/gateway-url" .Values.gateway.url "fleet.muster.dev/dashboard-url" .Values.dashboard.url "fleet.muster.dev/service-type" .Values.serviceType -}}
{{- if $value }}{{ $_ := set $all $key $value }}{{ end -}}
{{- end -}}
{{- mergeOverwrite $all .Values.clusterManager.annotations | toJson -}}
{{- end -}}
