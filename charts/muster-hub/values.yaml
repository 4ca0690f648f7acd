# Muster's image, for the operator and the hub. Required.
image: ""
# The content of a Docker config.json, if the image needs a login.
pullSecret: ""
# Instead: the Secret open-cluster-management-image-pull-credentials is in the release's namespace already.
existingPullSecret: false

operator:
  arguments: []  # Options of `muster operator`.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []

clusterManager:
  annotations: {}
  spec: {}  # Any fields of the ClusterManager's spec.
