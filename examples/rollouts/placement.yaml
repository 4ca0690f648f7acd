# Every production cluster, in groups: the canaries, then the rest in two waves or so.
# The namespace needs a ManagedClusterSetBinding for the clusters' set.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: production
spec:
  predicates:
    - requiredClusterSelector:
        labelSelector:
          matchLabels:
            env: production
  # Without these, a cluster that loses touch with the hub is deselected and its work is deleted.
  tolerations:
    - key: cluster.open-cluster-management.io/unreachable
      operator: Exists
    - key: cluster.open-cluster-management.io/unavailable
      operator: Exists
  decisionStrategy:
    groupStrategy:
      clustersPerDecisionGroup: 50%
      decisionGroups:
        - groupName: canary
          groupClusterSelector:
            labelSelector:
              matchLabels:
                canary: "true"
