# Publishes each cluster's free CPU and memory as the AddOnPlacementScore resource-usage-score.
# Set IMAGE below, apply this to the hub, and run `muster addon enable resource-usage`.
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: AddOnDeploymentConfig
metadata:
  name: resource-usage
  namespace: open-cluster-management
spec:
  customizedVariables:
    - {name: IMAGE, value: registry.example/muster:latest}  # Any image that has the muster command.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster:resource-usage
rules:
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [addonplacementscores]
    verbs: [create]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [addonplacementscores, addonplacementscores/status]
    resourceNames: [resource-usage-score]
    verbs: [get, patch]
---
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: AddOnTemplate
metadata:
  name: resource-usage-1
spec:
  addonName: resource-usage
  registration:
    - type: KubeClient
      kubeClient:
        hubPermissions:
          - type: CurrentCluster
            currentCluster: {clusterRoleName: "muster:resource-usage"}
  agentSpec:
    workload:
      manifests:
        - apiVersion: v1
          kind: ServiceAccount
          metadata: {name: resource-usage, namespace: open-cluster-management-agent-addon}
        - apiVersion: rbac.authorization.k8s.io/v1
          kind: ClusterRole
          metadata: {name: "muster:resource-usage-reader"}
          rules:
            - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
        - apiVersion: rbac.authorization.k8s.io/v1
          kind: ClusterRoleBinding
          metadata: {name: "muster:resource-usage-reader"}
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "muster:resource-usage-reader"}
          subjects:
            - {kind: ServiceAccount, name: resource-usage, namespace: open-cluster-management-agent-addon}
        - apiVersion: apps/v1
          kind: Deployment
          metadata: {name: resource-usage, namespace: open-cluster-management-agent-addon}
          spec:
            selector:
              matchLabels: {app: resource-usage}
            template:
              metadata:
                labels: {app: resource-usage}
              spec:
                serviceAccountName: resource-usage
                nodeSelector: {kubernetes.io/os: linux}
                containers:
                  - name: resource-usage
                    image: "{{IMAGE}}"
                    command: [muster, addon, run, resource-usage, --health-address, "0.0.0.0:8081"]
                    readinessProbe:
                      httpGet: {path: /readyz, port: 8081}
                    resources:
                      requests: {cpu: 10m, memory: 96Mi}
                    securityContext:
                      runAsNonRoot: true
                      runAsUser: 65532
                      readOnlyRootFilesystem: true
                      allowPrivilegeEscalation: false
                      capabilities: {drop: [ALL]}
---
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: ClusterManagementAddOn
metadata:
  name: resource-usage
spec:
  addOnMeta:
    displayName: Resource usage
    description: Scores each cluster by its free CPU and memory.
  supportedConfigs:
    - group: addon.open-cluster-management.io
      resource: addontemplates
      defaultConfig: {name: resource-usage-1}
    - group: addon.open-cluster-management.io
      resource: addondeploymentconfigs
      defaultConfig: {namespace: open-cluster-management, name: resource-usage}
