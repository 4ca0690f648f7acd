{{- /* Written by `make charts`, from deploy/charts.py. */ -}}
{{- define "muster.bootstrap" -}}
{{- if or .Values.proxy.url .Values.proxy.ca -}}
{{- $config := fromYaml .Values.bootstrapKubeconfig -}}
{{- range required "bootstrapKubeconfig is not a kubeconfig" $config.clusters -}}
{{- if $.Values.proxy.url }}{{ $_ := set .cluster "proxy-url" $.Values.proxy.url }}{{ end -}}
{{- if $.Values.proxy.ca -}}
{{- $own := get .cluster "certificate-authority-data" | b64dec -}}
{{- $_ := set .cluster "certificate-authority-data" (printf "%s\n%s" $own $.Values.proxy.ca | b64enc) -}}
{{- end -}}
{{- end -}}
{{- toYaml $config -}}
{{- else -}}
{{- .Values.bootstrapKubeconfig -}}
{{- end -}}
{{- end -}}
