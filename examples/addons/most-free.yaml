# The one cluster with the most free CPU and memory, by the scores of the resource-usage add-on.
# It needs the binding in everywhere.yaml.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: most-free
  namespace: default
spec:
  numberOfClusters: 1
  prioritizerPolicy:
    mode: Exact  # Add Steady to keep a workload from chasing the room that it frees by leaving.
    configurations:
      - scoreCoordinate:
          type: AddOn
          addOn: {resourceName: resource-usage-score, scoreName: cpuAvailable}
      - scoreCoordinate:
          type: AddOn
          addOn: {resourceName: resource-usage-score, scoreName: memAvailable}
