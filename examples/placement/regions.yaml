# Two clusters in different regions, preferring free memory. One that is unreachable is replaced after 5 minutes.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: regions
  namespace: shop
spec:
  numberOfClusters: 2
  predicates:
    - requiredClusterSelector:
        celSelector:
          celExpressions:
            - managedCluster.metadata.labels[?"env"].orValue("") == "prod"
  tolerations:
    - {key: cluster.open-cluster-management.io/unreachable, operator: Exists, tolerationSeconds: 300}
  prioritizerPolicy:
    mode: Exact
    configurations:
      - {scoreCoordinate: {builtIn: ResourceAllocatableMemory}, weight: 1}
      - {scoreCoordinate: {builtIn: Steady}, weight: 3}
  spreadPolicy:
    spreadConstraints:
      - {topologyKey: region, topologyKeyType: Label, whenUnsatisfiable: DoNotSchedule}
