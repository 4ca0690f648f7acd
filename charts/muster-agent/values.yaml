# Muster's image, for the operator and the agent. Required.
image: ""
# The cluster's name on the hub. Required.
clusterName: ""
# What `muster token -o kubeconfig` prints. Without it, create the Secret bootstrap-hub-kubeconfig yourself.
bootstrapKubeconfig: ""

# How the cluster reaches the hub. Both are written into the bootstrap kubeconfig.
proxy:
  url: ""  # Such as http://proxy.example.com:3128.
  ca: ""  # A CA to trust besides the hub's, as PEM.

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
