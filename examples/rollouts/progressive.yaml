# The canaries, then two clusters at a time. Each must stay healthy for five minutes.
apiVersion: work.open-cluster-management.io/v1alpha1
kind: ManifestWorkReplicaSet
metadata:
  name: canary-first
spec:
  placementRefs:
    - name: production
      rolloutStrategy:
        type: Progressive
        progressive:
          mandatoryDecisionGroups:
            - groupName: canary
          maxConcurrency: 2
          minSuccessTime: 5m
          progressDeadline: 10m
          maxFailures: 0
  manifestWorkTemplate:
    workload:
      manifests:
        - apiVersion: v1
          kind: ConfigMap
          metadata:
            name: canary-first
            namespace: default
          data:
            version: "1"
