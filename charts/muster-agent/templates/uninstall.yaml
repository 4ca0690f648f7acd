{{- /* Written by `make charts`, from deploy/charts.py. */ -}}
---
apiVersion: batch/v1
kind: Job
metadata:
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  name: muster-klusterlet-uninstall
  namespace: {{ .Release.Namespace | toJson }}
spec:
  backoffLimit: 0
  template:
    spec:
      containers:
      - args:
        - uninstall
        - agent
        - --keep-operator
        image: {{ required "set image to the reference of Muster's image" .Values.image | toJson }}
        name: uninstall
        resources: {{ .Values.operator.resources | toJson }}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
      enableServiceLinks: false
      imagePullSecrets: {{ ternary (list (dict "name" "open-cluster-management-image-pull-credentials")) list (or .Values.existingPullSecret (ne .Values.pullSecret "")) | toJson }}
      nodeSelector: {{ .Values.operator.nodeSelector | toJson }}
      os:
        name: linux
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: muster-klusterlet
      tolerations: {{ .Values.operator.tolerations | toJson }}
