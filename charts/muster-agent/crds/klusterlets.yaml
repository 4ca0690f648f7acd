# Written by `make charts`, from deploy/charts.py.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    fleet.muster.dev/version: 0.1.0
    operator.open-cluster-management.io/version: 1.3.1
  name: klusterlets.operator.open-cluster-management.io
spec:
  group: operator.open-cluster-management.io
  names:
    kind: Klusterlet
    plural: klusterlets
    singular: klusterlet
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Describes a cluster's agent, for an operator to install.
        properties:
          apiVersion:
            description: The group and version of this object's schema.
            type: string
          kind:
            description: The kind of this object.
            type: string
          metadata:
            type: object
          spec:
            description: The desired state of the agent.
            properties:
              clusterName:
                description: The cluster's name on the hub.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              deployOption:
                description: Where the agent runs.
                properties:
                  mode:
                    description: Default, Singleton, Hosted or SingletonHosted.
                    type: string
                type: object
              externalServerURLs:
                description: The URLs of the cluster's API server.
                items:
                  description: An endpoint of the cluster's API server.
                  properties:
                    caBundle:
                      description: The CA certificates that verify the API server.
                      format: byte
                      type: string
                    url:
                      description: The API server's HTTPS URL.
                      type: string
                  required:
                  - url
                  type: object
                type: array
              hubApiServerHostAlias:
                description: A fixed address for the hub's host name.
                properties:
                  hostname:
                    description: The host name.
                    pattern: ^(([a-zA-Z0-9]|[a-zA-Z0-9][a-zA-Z0-9\-]*[a-zA-Z0-9])\.)*([A-Za-z0-9]|[A-Za-z0-9][A-Za-z0-9\-]*[A-Za-z0-9])$
                    type: string
                  ip:
                    description: Its IPv4 address.
                    pattern: ^(?:(?:25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)\.){3}(?:25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)$
                    type: string
                required:
                - hostname
                - ip
                type: object
              imagePullSpec:
                description: The image to run.
                type: string
              namespace:
                description: The namespace that the agent runs in.
                maxLength: 57
                pattern: ^open-cluster-management-[-a-z0-9]*[a-z0-9]$
                type: string
              nodePlacement:
                description: Which nodes the pods may run on.
                properties:
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that a node must have.
                    type: object
                  tolerations:
                    description: The node taints that the pods tolerate.
                    items:
                      description: A toleration, as in a pod's spec.
                      properties:
                        effect:
                          description: The taint's effect; empty matches any.
                          type: string
                        key:
                          description: The taint's key; empty matches any.
                          type: string
                        operator:
                          description: Equal or Exists.
                          type: string
                        tolerationSeconds:
                          description: How long a NoExecute taint is tolerated.
                          format: int64
                          type: integer
                        value:
                          description: The taint's value.
                          type: string
                      type: object
                    type: array
                type: object
              priorityClassName:
                description: The priority class of the agent's pods.
                type: string
              registrationConfiguration:
                description: Settings of registration.
                properties:
                  addOnKubeClientRegistrationDriver:
                    description: How add-ons get their hub credentials.
                    properties:
                      authType:
                        description: csr for certificates, or token.
                        enum:
                        - csr
                        - token
                        type: string
                      token:
                        description: Settings of add-on tokens.
                        properties:
                          expirationSeconds:
                            description: A token's lifetime.
                            format: int64
                            type: integer
                        type: object
                    type: object
                  bootstrapKubeConfigs:
                    description: Bootstrap credentials for several hubs.
                    properties:
                      localSecretsConfig:
                        description: The hubs to choose from.
                        properties:
                          hubConnectionTimeoutSeconds:
                            default: 600
                            description: How long a hub may be unreachable before the agent tries the next.
                            format: int32
                            minimum: 180
                            type: integer
                          kubeConfigSecrets:
                            description: Their bootstrap Secrets, in order of preference.
                            items:
                              description: A Secret that holds a bootstrap kubeconfig.
                              properties:
                                name:
                                  description: The object's name.
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                        required:
                        - kubeConfigSecrets
                        type: object
                      type:
                        default: None
                        description: Where they are stored.
                        enum:
                        - None
                        - LocalSecrets
                        type: string
                    required:
                    - type
                    type: object
                  clientCertExpirationSeconds:
                    description: The certificate lifetime to request.
                    format: int32
                    type: integer
                  clusterAnnotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the new ManagedCluster.
                    type: object
                  clusterClaimConfiguration:
                    description: Settings for reporting ClusterClaims.
                    properties:
                      maxCustomClusterClaims:
                        default: 20
                        description: The maximum number of custom claims to report.
                        format: int32
                        type: integer
                      reservedClusterClaimSuffixes:
                        description: Claims with these suffixes do not count as custom.
                        items:
                          maxLength: 64
                          minLength: 1
                          type: string
                        maxItems: 10
                        type: array
                    required:
                    - maxCustomClusterClaims
                    type: object
                  clusterLabels:
                    additionalProperties:
                      type: string
                    description: Labels for the new ManagedCluster.
                    type: object
                  featureGates:
                    description: Features to turn on or off.
                    items:
                      description: Turns one feature on or off.
                      properties:
                        feature:
                          description: The feature's name.
                          type: string
                        mode:
                          default: Disable
                          description: Whether the feature is enabled or disabled.
                          enum:
                          - Enable
                          - Disable
                          type: string
                      required:
                      - feature
                      type: object
                    type: array
                  kubeAPIBurst:
                    default: 100
                    description: Requests that may exceed the rate at once.
                    format: int32
                    type: integer
                  kubeAPIQPS:
                    default: 50
                    description: Requests per second.
                    format: int32
                    type: integer
                  registrationDriver:
                    description: How the agent registers.
                    properties:
                      authType:
                        default: csr
                        description: How agents authenticate.
                        enum:
                        - csr
                        - awsirsa
                        - grpc
                        type: string
                      awsIrsa:
                        description: Settings of the AWS registration driver.
                        properties:
                          hubClusterArn:
                            description: The ARN of an EKS cluster.
                            minLength: 1
                            pattern: ^arn:aws:eks:([a-zA-Z0-9-]+):(\d{12}):cluster/([a-zA-Z0-9-]+)$
                            type: string
                          managedClusterArn:
                            description: The ARN of an EKS cluster.
                            minLength: 1
                            pattern: ^arn:aws:eks:([a-zA-Z0-9-]+):(\d{12}):cluster/([a-zA-Z0-9-]+)$
                            type: string
                        required:
                        - hubClusterArn
                        - managedClusterArn
                        type: object
                    required:
                    - authType
                    type: object
                type: object
              registrationImagePullSpec:
                description: The image to run.
                type: string
              resourceRequirement:
                description: The resource requests and limits of every container.
                properties:
                  resourceRequirements:
                    description: A container's resources.
                    properties:
                      claims:
                        description: The resource claims that it uses.
                        items:
                          description: One of the pod's resource claims.
                          properties:
                            name:
                              description: The claim's name.
                              type: string
                            request:
                              description: One request in the claim; empty means all.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      limits:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: The most that the container may use.
                        type: object
                      requests:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: The resources to reserve for the container.
                        type: object
                    type: object
                  type:
                    default: Default
                    description: Default sets built-in requests, BestEffort none, and ResourceRequirement those given.
                    enum:
                    - Default
                    - BestEffort
                    - ResourceRequirement
                    type: string
                type: object
              workConfiguration:
                description: Settings of work delivery.
                properties:
                  appliedManifestWorkEvictionGracePeriod:
                    description: How long applied objects are kept after their ManifestWork is missing from the hub.
                    pattern: ^([0-9]+(s|m|h))+$
                    type: string
                  featureGates:
                    description: Features to turn on or off.
                    items:
                      description: Turns one feature on or off.
                      properties:
                        feature:
                          description: The feature's name.
                          type: string
                        mode:
                          default: Disable
                          description: Whether the feature is enabled or disabled.
                          enum:
                          - Enable
                          - Disable
                          type: string
                      required:
                      - feature
                      type: object
                    type: array
                  hubKubeAPIBurst:
                    default: 100
                    description: Requests that may exceed the rate at once.
                    format: int32
                    type: integer
                  hubKubeAPIQPS:
                    default: 50
                    description: Requests per second.
                    format: int32
                    type: integer
                  kubeAPIBurst:
                    default: 100
                    description: Requests that may exceed the rate at once.
                    format: int32
                    type: integer
                  kubeAPIQPS:
                    default: 50
                    description: Requests per second.
                    format: int32
                    type: integer
                  statusSyncInterval:
                    description: How often status is polled.
                    pattern: ^([0-9]+(s|m|h))+$
                    type: string
                type: object
              workImagePullSpec:
                description: The image to run.
                type: string
            type: object
          status:
            description: The state of the installation, as reported by the operator.
            properties:
              conditions:
                description: The conditions that describe the current state.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: A human-readable explanation.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The metadata.generation that this condition describes.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: Why the condition has this status, as a CamelCase identifier for programs.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The condition's type, in CamelCase.
                      maxLength: 316
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              generations:
                description: The Deployments that the operator maintains.
                items:
                  description: A workload that the operator maintains.
                  properties:
                    group:
                      description: The API group; empty for the core group.
                      type: string
                    lastGeneration:
                      description: The workload's generation after the last reconcile.
                      format: int64
                      type: integer
                    name:
                      description: The object's name.
                      type: string
                    namespace:
                      description: The object's namespace; empty if it is cluster-scoped.
                      type: string
                    resource:
                      description: The resource's plural name, such as deployments.
                      type: string
                    version:
                      description: The API version, without the group.
                      type: string
                  required:
                  - group
                  - version
                  - resource
                  - name
                  - lastGeneration
                  type: object
                type: array
              observedGeneration:
                description: The generation that was last reconciled.
                format: int64
                type: integer
              relatedResources:
                description: All objects that the operator maintains.
                items:
                  description: An object that the operator maintains.
                  properties:
                    group:
                      description: The API group; empty for the core group.
                      type: string
                    name:
                      description: The object's name.
                      type: string
                    namespace:
                      description: The object's namespace; empty if it is cluster-scoped.
                      type: string
                    resource:
                      description: The resource's plural name, such as deployments.
                      type: string
                    version:
                      description: The API version, without the group.
                      type: string
                  required:
                  - group
                  - version
                  - resource
                  - name
                  type: object
                type: array
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
