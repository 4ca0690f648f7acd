# A pre-delete hook. It runs when the add-on is removed from a cluster, before anything else of it goes.
apiVersion: batch/v1
kind: Job
metadata:
  name: goodbye
  annotations:
    addon.open-cluster-management.io/addon-pre-delete: ""
    fleet.muster.dev/pre-delete-timeout: 10m  # Without this, the add-on stays until the Job succeeds.
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: goodbye
          image: docker.io/library/busybox:1.37
          command: [echo, "leaving {{CLUSTER_NAME}}"]
