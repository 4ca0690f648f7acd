apiVersion: batch/v1
kind: Job
metadata:
  name: check
  annotations: {helm.sh/hook: test}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {outcome: {{ eq "test" .Values.fail | ternary "fail" "pass" }}}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: check}]
