# Four clusters to choose from. Real ones get these labels with `kubectl label managedcluster`.
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata:
  name: shop-paris
  labels:
    cluster.open-cluster-management.io/clusterset: shop
    env: prod
    region: eu
    tier: canary
spec:
  hubAcceptsClient: false
---
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata:
  name: shop-berlin
  labels:
    cluster.open-cluster-management.io/clusterset: shop
    env: prod
    region: eu
spec:
  hubAcceptsClient: false
---
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata:
  name: shop-ohio
  labels:
    cluster.open-cluster-management.io/clusterset: shop
    env: prod
    region: us
spec:
  hubAcceptsClient: false
---
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata:
  name: shop-lab
  labels:
    cluster.open-cluster-management.io/clusterset: shop
    env: test
    region: eu
spec:
  hubAcceptsClient: false
