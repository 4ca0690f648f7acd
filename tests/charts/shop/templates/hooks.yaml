{{- if .Values.hooks }}
{{- $all := "pre-install,post-install,pre-upgrade,post-upgrade,pre-rollback,post-rollback,pre-delete,post-delete" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hooks
  annotations: {helm.sh/hook: "{{ $all }}", helm.sh/hook-weight: "-5", helm.sh/hook-delete-policy: hook-succeeded}
{{- range $event := splitList "," $all }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $event }}
  annotations: {helm.sh/hook: {{ $event }}, helm.sh/hook-delete-policy: "before-hook-creation, hook-succeeded"}
  labels: {outcome: {{ eq $event $.Values.fail | ternary "fail" (eq $event $.Values.hang | ternary "hang" "pass") }}}
spec:
  restartPolicy: Never
  serviceAccountName: hooks
  containers: [{name: main, image: "hook:{{ $.Values.version }}"}]
{{- end }}
{{- range $name, $weight := dict "a-last" "10" "z-second" "2" "b-unweighted" "x" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  annotations: {helm.sh/hook: "pre-install, Pre-Upgrade", helm.sh/hook-weight: {{ quote $weight }}}
data: {version: {{ $.Values.version | quote }}}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: unknown-event
  annotations: {helm.sh/hook: "pre-install,crd-install"}
{{- end }}
