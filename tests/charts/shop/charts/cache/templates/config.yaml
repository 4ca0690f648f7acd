apiVersion: v1
kind: ConfigMap
metadata: {name: cache}
data: {release: {{ .Release.Name | quote }}}
