# Written by `make charts`, from deploy/charts.py.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    fleet.muster.dev/version: 0.1.0
    operator.open-cluster-management.io/version: 1.3.1
  name: clustermanagers.operator.open-cluster-management.io
spec:
  group: operator.open-cluster-management.io
  names:
    kind: ClusterManager
    plural: clustermanagers
    singular: clustermanager
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Applied")].status
      name: Applied
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Describes a hub, for an operator to install.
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
            default:
              deployOption:
                mode: Default
            description: The desired state of the hub.
            properties:
              addOnManagerConfiguration:
                description: Settings of one component.
                properties:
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
                type: object
              addOnManagerImagePullSpec:
                default: quay.io/open-cluster-management/addon-manager
                description: The image to run.
                type: string
              deployOption:
                default:
                  mode: Default
                description: Where the hub's controllers run.
                properties:
                  default:
                    description: Settings for running on the hub itself.
                    properties:
                      addonWebhookConfiguration:
                        description: A webhook server on the hub.
                        properties:
                          bindConfiguration:
                            description: Where a webhook server listens.
                            properties:
                              healthProbePort:
                                default: 8000
                                description: A TCP port.
                                format: int32
                                maximum: 65535
                                type: integer
                              hostNetwork:
                                description: Whether it uses the node's network.
                                type: boolean
                              metricsPort:
                                default: 8080
                                description: A TCP port.
                                format: int32
                                maximum: 65535
                                type: integer
                              port:
                                default: 9443
                                description: A TCP port.
                                format: int32
                                maximum: 65535
                                type: integer
                            type: object
                        type: object
                      registrationWebhookConfiguration:
                        description: A webhook server on the hub.
                        properties:
                          bindConfiguration:
                            description: Where a webhook server listens.
                            properties:
                              healthProbePort:
                                default: 8000
                                description: A TCP port.
                                format: int32
                                maximum: 65535
                                type: integer
                              hostNetwork:
                                description: Whether it uses the node's network.
                                type: boolean
                              metricsPort:
                                default: 8080
                                description: A TCP port.
                                format: int32
                                maximum: 65535
                                type: integer
                              port:
                                default: 9443
                                description: A TCP port.
                                format: int32
                                maximum: 65535
                                type: integer
                            type: object
                        type: object
                      workWebhookConfiguration:
                        description: A webhook server on the hub.
                        properties:
                          bindConfiguration:
                            description: Where a webhook server listens.
                            properties:
                              healthProbePort:
                                default: 8000
                                description: A TCP port.
                                format: int32
                                maximum: 65535
                                type: integer
                              hostNetwork:
                                description: Whether it uses the node's network.
                                type: boolean
                              metricsPort:
                                default: 8080
                                description: A TCP port.
                                format: int32
                                maximum: 65535
                                type: integer
                              port:
                                default: 9443
                                description: A TCP port.
                                format: int32
                                maximum: 65535
                                type: integer
                            type: object
                        type: object
                    type: object
                  hosted:
                    description: Settings for running on another cluster.
                    properties:
                      registrationWebhookConfiguration:
                        description: A webhook server outside the hub.
                        properties:
                          address:
                            description: The host name or IP address at which the hub reaches it.
                            pattern: ^(([a-zA-Z0-9]|[a-zA-Z0-9][a-zA-Z0-9\-]*[a-zA-Z0-9])\.)*([A-Za-z0-9]|[A-Za-z0-9][A-Za-z0-9\-]*[A-Za-z0-9])$
                            type: string
                          bindConfiguration:
                            description: Where a webhook server listens.
                            properties:
                              healthProbePort:
                                default: 8000
                                description: A TCP port.
                                format: int32
                                maximum: 65535
                                type: integer
                              hostNetwork:
                                description: Whether it uses the node's network.
                                type: boolean
                              metricsPort:
                                default: 8080
                                description: A TCP port.
                                format: int32
                                maximum: 65535
                                type: integer
                              port:
                                default: 9443
                                description: A TCP port.
                                format: int32
                                maximum: 65535
                                type: integer
                            type: object
                          port:
                            default: 443
                            description: A TCP port.
                            format: int32
                            maximum: 65535
                            type: integer
                        required:
                        - address
                        type: object
                      workWebhookConfiguration:
                        description: A webhook server outside the hub.
                        properties:
                          address:
                            description: The host name or IP address at which the hub reaches it.
                            pattern: ^(([a-zA-Z0-9]|[a-zA-Z0-9][a-zA-Z0-9\-]*[a-zA-Z0-9])\.)*([A-Za-z0-9]|[A-Za-z0-9][A-Za-z0-9\-]*[A-Za-z0-9])$
                            type: string
                          bindConfiguration:
                            description: Where a webhook server listens.
                            properties:
                              healthProbePort:
                                default: 8000
                                description: A TCP port.
                                format: int32
                                maximum: 65535
                                type: integer
                              hostNetwork:
                                description: Whether it uses the node's network.
                                type: boolean
                              metricsPort:
                                default: 8080
                                description: A TCP port.
                                format: int32
                                maximum: 65535
                                type: integer
                              port:
                                default: 9443
                                description: A TCP port.
                                format: int32
                                maximum: 65535
                                type: integer
                            type: object
                          port:
                            default: 443
                            description: A TCP port.
                            format: int32
                            maximum: 65535
                            type: integer
                        required:
                        - address
                        type: object
                    type: object
                  mode:
                    default: Default
                    description: Default runs them on the hub, Hosted on another cluster.
                    enum:
                    - Default
                    - Hosted
                    type: string
                required:
                - mode
                type: object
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
              placementConfiguration:
                description: Settings of one component.
                properties:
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
                type: object
              placementImagePullSpec:
                default: quay.io/open-cluster-management/placement
                description: The image to run.
                type: string
              registrationConfiguration:
                description: Settings of registration.
                properties:
                  autoApproveUsers:
                    description: Users whose join requests are auto-approved.
                    items:
                      type: string
                    type: array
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
                  importerConfiguration:
                    description: Settings for importing Cluster API clusters.
                    properties:
                      renderers:
                        description: The renderers to use.
                        items:
                          type: string
                        type: array
                    type: object
                  registrationDrivers:
                    description: The enabled registration drivers.
                    items:
                      description: A registration driver, which is a way for agents to authenticate to the hub.
                      properties:
                        authType:
                          default: csr
                          description: How agents authenticate.
                          enum:
                          - csr
                          - awsirsa
                          - grpc
                          type: string
                        awsirsa:
                          description: Settings of the AWS registration driver.
                          properties:
                            autoApprovedIdentities:
                              description: Users whose join requests are auto-approved.
                              items:
                                type: string
                              type: array
                            hubClusterArn:
                              description: The ARN of an EKS cluster.
                              pattern: ^arn:aws:eks:([a-zA-Z0-9-]+):(\d{12}):cluster/([a-zA-Z0-9-]+)$
                              type: string
                            tags:
                              description: Tags for the AWS resources, as KEY=VALUE.
                              items:
                                type: string
                              type: array
                          type: object
                        csr:
                          description: Settings of one registration driver.
                          properties:
                            autoApprovedIdentities:
                              description: Users whose join requests are auto-approved.
                              items:
                                type: string
                              type: array
                          type: object
                        grpc:
                          description: Settings of one registration driver.
                          properties:
                            autoApprovedIdentities:
                              description: Users whose join requests are auto-approved.
                              items:
                                type: string
                              type: array
                          type: object
                      required:
                      - authType
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - authType
                    x-kubernetes-list-type: map
                type: object
              registrationImagePullSpec:
                default: quay.io/open-cluster-management/registration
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
              serverConfiguration:
                description: Settings of the gRPC server.
                properties:
                  endpointsExposure:
                    description: How the server is exposed.
                    items:
                      description: One exposed server.
                      properties:
                        grpc:
                          description: How a server is exposed.
                          properties:
                            hostname:
                              description: A server address with a fixed host name.
                              properties:
                                caBundle:
                                  description: The CA certificates that verify the server.
                                  format: byte
                                  type: string
                                host:
                                  description: The host name.
                                  type: string
                              required:
                              - host
                              type: object
                            loadBalancer:
                              description: A server address, whose host name may be assigned later.
                              properties:
                                caBundle:
                                  description: The CA certificates that verify the server.
                                  format: byte
                                  type: string
                                host:
                                  description: The host name.
                                  type: string
                              type: object
                            route:
                              description: A server address, whose host name may be assigned later.
                              properties:
                                caBundle:
                                  description: The CA certificates that verify the server.
                                  format: byte
                                  type: string
                                host:
                                  description: The host name.
                                  type: string
                              type: object
                            type:
                              default: hostname
                              description: The kind of endpoint.
                              enum:
                              - hostname
                              - loadBalancer
                              - route
                              type: string
                          required:
                          - type
                          type: object
                        https:
                          description: How a server is exposed.
                          properties:
                            hostname:
                              description: A server address with a fixed host name.
                              properties:
                                caBundle:
                                  description: The CA certificates that verify the server.
                                  format: byte
                                  type: string
                                host:
                                  description: The host name.
                                  type: string
                              required:
                              - host
                              type: object
                            loadBalancer:
                              description: A server address, whose host name may be assigned later.
                              properties:
                                caBundle:
                                  description: The CA certificates that verify the server.
                                  format: byte
                                  type: string
                                host:
                                  description: The host name.
                                  type: string
                              type: object
                            route:
                              description: A server address, whose host name may be assigned later.
                              properties:
                                caBundle:
                                  description: The CA certificates that verify the server.
                                  format: byte
                                  type: string
                                host:
                                  description: The host name.
                                  type: string
                              type: object
                            type:
                              default: hostname
                              description: The kind of endpoint.
                              enum:
                              - hostname
                              - loadBalancer
                              - route
                              type: string
                          required:
                          - type
                          type: object
                        protocol:
                          default: grpc
                          description: The endpoint's protocol.
                          enum:
                          - grpc
                          - https
                          type: string
                        usage:
                          description: What the endpoint is used for.
                          type: string
                      required:
                      - protocol
                      type: object
                    type: array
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
                  imagePullSpec:
                    description: The image to run.
                    type: string
                type: object
              workConfiguration:
                default:
                  workDriver: kube
                description: Settings of work delivery.
                properties:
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
                  workDriver:
                    default: kube
                    description: The transport for ManifestWorks.
                    enum:
                    - kube
                    - mqtt
                    - grpc
                    type: string
                type: object
              workImagePullSpec:
                default: quay.io/open-cluster-management/work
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
