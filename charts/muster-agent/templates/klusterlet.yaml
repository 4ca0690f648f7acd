{{- /* Written by `make charts`, from deploy/charts.py. */ -}}
---
apiVersion: operator.open-cluster-management.io/v1
kind: Klusterlet
metadata:
  annotations: {{ .Values.klusterlet.annotations | toJson }}
  name: klusterlet
spec: {{ mergeOverwrite (dict "imagePullSpec" .Values.image "deployOption" (dict "mode" "Singleton") "clusterName" (required "set clusterName to the cluster's name on the hub" .Values.clusterName)) .Values.klusterlet.spec | toJson }}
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
  kubeconfig: {{ b64enc .Values.bootstrapKubeconfig | toJson }}
kind: Secret
metadata:
  name: bootstrap-hub-kubeconfig
  namespace: {{ default "open-cluster-management-agent" .Values.klusterlet.spec.namespace | toJson }}
{{- end }}
