# Runs a Job once. The work and the Job are deleted an hour after it ends.
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: migrate
  namespace: cluster1
spec:
  deleteOption:
    ttlSecondsAfterFinished: 3600
  workload:
    manifests:
      - apiVersion: batch/v1
        kind: Job
        metadata: {name: example-migrate, namespace: default}
        spec:
          template:
            spec:
              restartPolicy: Never
              containers:
                - {name: migrate, image: "busybox:1.37", command: [echo, done]}
  manifestConfigs:
    - resourceIdentifier: {group: batch, resource: jobs, namespace: default, name: example-migrate}
      conditionRules:
        - {type: WellKnownConditions, condition: Complete}
