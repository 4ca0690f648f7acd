{{- /* Written by `make charts`, from deploy/charts.py. */ -}}
---
apiVersion: operator.open-cluster-management.io/v1
kind: Klusterlet
metadata:
  annotations: {{ .Values.klusterlet.annotations | toJson }}
  name: klusterlet
spec: {{ mergeOverwrite (dict "imagePullSpec" .Values.image "deployOption" (dict "mode" "Singleton") "clusterName" (required "set clusterName to the cluster's name on the hub" .Values.clusterName)) .Values.klusterlet.spec | toJson }}
{{- if and (or .Values.proxy.url .Values.proxy.ca) (not .Values.bootstrapKubeconfig) }}
{{- fail "proxy needs bootstrapKubeconfig; in a Secret of your own, set proxy-url and the CA yourself" }}
{{- end }}
{{- if .Values.bootstrapKubeconfig }}
---
apiVersion: v1
kind: Namespace
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: {{ default "open-cluster-management-agent" .Values.klusterlet.spec.namespace | toJson }}
---
apiVersion: v1
data:
  kubeconfig: {{ include "muster.bootstrap" . | b64enc | toJson }}
kind: Secret
metadata:
  name: bootstrap-hub-kubeconfig
  namespace: {{ default "open-cluster-management-agent" .Values.klusterlet.spec.namespace | toJson }}
{{- end }}
