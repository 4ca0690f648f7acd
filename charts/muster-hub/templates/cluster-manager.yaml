{{- /* Written by `make charts`, from deploy/charts.py. */ -}}
---
apiVersion: operator.open-cluster-management.io/v1
kind: ClusterManager
metadata:
  annotations: {{ include "muster.annotations" . | fromJson | toJson }}
  name: cluster-manager
spec: {{ mergeOverwrite (dict "registrationImagePullSpec" .Values.image) .Values.clusterManager.spec | toJson }}
