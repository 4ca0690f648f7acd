# Installs hello everywhere, and gives each change to one cluster at a time. It needs everywhere.yaml, and
# the template from `muster addon create hello -f examples/addons/hello --version 1`.
apiVersion: addon.open-cluster-management.io/v1beta1
kind: AddOnDeploymentConfig
metadata:
  name: hello
  namespace: default
spec:
  agentInstallNamespace: hello
  customizedVariables:
    - {name: GREETING, value: Good morning}
---
apiVersion: addon.open-cluster-management.io/v1beta1
kind: ClusterManagementAddOn
metadata:
  name: hello
spec:
  defaultConfigs:
    - {group: addon.open-cluster-management.io, resource: addontemplates, name: hello-1}
    - {group: addon.open-cluster-management.io, resource: addondeploymentconfigs, namespace: default, name: hello}
  installStrategy:
    type: Placements
    placements:
      - name: everywhere
        namespace: default
        rolloutStrategy:
          type: Progressive
          progressive: {maxConcurrency: 1, progressDeadline: 10m}
