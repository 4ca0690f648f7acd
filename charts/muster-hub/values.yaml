# Muster's image, for the operator and the hub. Required.
image: ""
# The content of a Docker config.json, if the image needs a login.
pullSecret: ""
# Instead: the Secret open-cluster-management-image-pull-credentials is in the release's namespace already.
existingPullSecret: false

# How the hub's pods reach servers outside their cluster.
proxy:
  url: ""  # Such as http://proxy.example.com:3128.
  noProxy: ""  # Hosts, domains and networks that bypass it, separated by commas.
  ca: ""  # The CAs to trust, as PEM.

# Each of these runs if it has the https address at which it is reached.
gateway:
  url: ""
dashboard:
  url: ""  # It needs the Secret muster-dashboard.
serviceType: ""  # Of their Services: ClusterIP, which is the default, LoadBalancer or NodePort.

operator:
  arguments: []  # Options of `muster operator`.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []

clusterManager:
  annotations: {}
  spec: {}  # Any fields of the ClusterManager's spec.
