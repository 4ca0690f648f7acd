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
            description: The agent to run.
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
                description: The cluster's own addresses.
                items:
                  description: A way to reach the cluster's API server.
                  properties:
                    caBundle:
                      description: The certificates that it is verified with.
                      format: byte
                      type: string
                    url:
                      description: Its https address.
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
                description: Where the agent runs.
                maxLength: 57
                pattern: ^open-cluster-management-[-a-z0-9]*[a-z0-9]$
                type: string
              nodePlacement:
                description: Where the pods may run.
                properties:
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that a node must have.
                    type: object
                  tolerations:
                    description: The node taints to bear.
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
                          description: For how long a NoExecute taint is borne.
                          format: int64
                          type: integer
                        value:
                          description: The taint's value.
                          type: string
                      type: object
                    type: array
                type: object
              priorityClassName:
                description: The priority class of its pods.
                type: string
              registrationConfiguration:
                description: Settings of registration.
                properties:
                  addOnKubeClientRegistrationDriver:
                    description: How add-ons get their hub credentials.
                    properties:
                      authType:
                        description: Certificates or tokens.
                        enum:
                        - csr
                        - token
                        type: string
                      token:
                        description: Settings of add-on tokens.
                        properties:
                          expirationSeconds:
                            description: How long a token lasts.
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
                            description: When to give up on a hub.
                            format: int32
                            minimum: 180
                            type: integer
                          kubeConfigSecrets:
                            description: Their kubeconfigs, by preference.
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
                        description: Where they are.
                        enum:
                        - None
                        - LocalSecrets
                        type: string
                    required:
                    - type
                    type: object
                  clientCertExpirationSeconds:
                    description: The certificate lifetime to ask for.
                    format: int32
                    type: integer
                  clusterAnnotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the new ManagedCluster.
                    type: object
                  clusterClaimConfiguration:
                    description: Which claims are reported.
                    properties:
                      maxCustomClusterClaims:
                        default: 20
                        description: The most custom claims.
                        format: int32
                        type: integer
                      reservedClusterClaimSuffixes:
                        description: Claims with these endings do not count as custom.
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
                          description: On or off.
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
                description: The resources of every container.
                properties:
                  resourceRequirements:
                    description: A container's resources.
                    properties:
                      claims:
                        description: The claims that it uses.
                        items:
                          description: One of the pod's resource claims.
                          properties:
                            name:
                              description: The claim's name.
                              type: string
                            request:
                              description: One request in it; empty means all.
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
                        description: The most that it may use.
                        type: object
                      requests:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: What it needs.
                        type: object
                    type: object
                  type:
                    default: Default
                    description: The built-in requests, none, or resourceRequirements.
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
                    description: How long objects stay once no work on the hub claims them.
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
                          description: On or off.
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
            description: What the operator reports.
            properties:
              conditions:
                description: The latest observations.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation that was judged.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: The cause, as one CamelCase word.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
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
                description: Its workloads.
                items:
                  description: A workload that the operator maintains.
                  properties:
                    group:
                      description: The API group; empty for the core group.
                      type: string
                    lastGeneration:
                      description: The generation that it last wrote.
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
                description: The generation that was acted on.
                format: int64
                type: integer
              relatedResources:
                description: Everything that it maintains.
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
