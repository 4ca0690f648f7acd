# A cluster set, and a namespace whose placements may choose from it.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSet
metadata:
  name: shop
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata:
  name: shop
  namespace: shop
spec:
  clusterSet: shop
