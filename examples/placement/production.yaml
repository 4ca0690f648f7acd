# Every production cluster, including those that are out of touch.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: production
  namespace: shop
spec:
  predicates:
    - requiredClusterSelector:
        labelSelector:
          matchLabels: {env: prod}
  tolerations:
    - {key: cluster.open-cluster-management.io/unreachable, operator: Exists}
    - {key: cluster.open-cluster-management.io/unavailable, operator: Exists}
