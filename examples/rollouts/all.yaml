# Every chosen cluster at once.
apiVersion: work.open-cluster-management.io/v1alpha1
kind: ManifestWorkReplicaSet
metadata:
  name: everywhere
spec:
  placementRefs:
    - name: production
  manifestWorkTemplate:
    workload:
      manifests:
        - apiVersion: v1
          kind: ConfigMap
          metadata:
            name: everywhere
            namespace: default
          data:
            version: "1"
