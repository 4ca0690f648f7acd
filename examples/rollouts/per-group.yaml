# One decision group at a time, bearing a failure in up to a tenth of each.
apiVersion: work.open-cluster-management.io/v1alpha1
kind: ManifestWorkReplicaSet
metadata:
  name: in-waves
spec:
  cascadeDeletionPolicy: Foreground
  placementRefs:
    - name: production
      rolloutStrategy:
        type: ProgressivePerGroup
        progressivePerGroup:
          progressDeadline: 10m
          maxFailures: 10%
  manifestWorkTemplate:
    workload:
      manifests:
        - apiVersion: v1
          kind: ConfigMap
          metadata:
            name: in-waves
            namespace: default
          data:
            version: "1"
