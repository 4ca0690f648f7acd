# All clusters, for a rollout in waves: the canaries, then two at a time.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: waves
  namespace: shop
spec:
  decisionStrategy:
    groupStrategy:
      clustersPerDecisionGroup: 2
      decisionGroups:
        - groupName: canary
          groupClusterSelector:
            labelSelector:
              matchLabels: {tier: canary}
