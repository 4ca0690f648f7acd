# Muster's image, for the operator and the agent. Required.
image: ""
# The cluster's name on the hub. Required.
clusterName: ""
# What `muster token -o kubeconfig` prints. Without it, create the Secret bootstrap-hub-kubeconfig yourself.
bootstrapKubeconfig: ""

klusterlet:
  annotations: {}
  spec: {}  # Any fields of the Klusterlet's spec.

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
