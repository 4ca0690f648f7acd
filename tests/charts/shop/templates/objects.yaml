{{- $old := lookup "v1" "Secret" .Release.Namespace "password" }}
apiVersion: v1
kind: Secret
metadata: {name: password}
data:
  password: {{ dig "data" "password" (randAlphaNum 20 | b64enc) $old }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: app}
data:
  version: {{ .Values.version | quote }}
  site: {{ .Values.site | b64enc }}
  release: "{{ .Release.Revision }} install={{ .Release.IsInstall }} upgrade={{ .Release.IsUpgrade }}"
  kubernetes: {{ .Capabilities.KubeVersion.Version }}
  apis: "
    {{- /* At an install, helm may ask before the server lists the chart's own new kind. */}}
    {{- $own := ternary "charts.example.com/v1/Basket" "v1" .Release.IsUpgrade }}
    {{- range list "policy/v1beta1" "apps/v1/Deployment" "apps/v1/Scale" $own }}
    {{- $.Capabilities.APIVersions.Has . }} {{ end }}"
  hasSystem: {{ not (empty (lookup "v1" "Namespace" "" "kube-system")) | quote }}
  roles: {{ len (lookup "rbac.authorization.k8s.io/v1" "Role" "kube-public" "").items | quote }}
{{- if .Capabilities.APIVersions.Has "policy/v1/PodDisruptionBudget" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: app}
spec: {minAvailable: 0, selector: {matchLabels: {app: shop}}}
{{- end }}
{{- if .Values.extra }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: extra}
{{- end }}
