# A release as YAML, for `kubectl apply` on the hub.
apiVersion: fleet.muster.dev/v1alpha1
kind: Release
metadata:
  name: banner
  namespace: muster
spec:
  defaultNamespace: banner
  createNamespace: true
  manifests:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: banner}
      data:
        text: Welcome to $(muster.cluster)
  patches:
    - clusterSelector:
        matchLabels: {region: eu}
      target: {kind: ConfigMap, name: banner}
      merge:
        data: {cookies: ask}
  targets:
    selector:
      matchExpressions:
        - {key: region, operator: Exists}
  rollout:
    deadline: 5m
    stages:
      - {name: canary, count: 1, soak: 1s}
      - {name: regions, waveLabel: region}
