# Reports fields and conditions of its objects, and leaves the replica count to an autoscaler.
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: web
  namespace: cluster1
spec:
  workload:
    manifests:
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {name: example-web, namespace: default}
        spec:
          replicas: 2
          selector:
            matchLabels: {app: example-web}
          template:
            metadata:
              labels: {app: example-web}
            spec:
              containers:
                - {name: nginx, image: "nginx:1.29"}
  manifestConfigs:
    - resourceIdentifier: {group: apps, resource: deployments, namespace: default, name: "*"}
      updateStrategy:
        type: ServerSideApply
        serverSideApply:
          force: true
          ignoreFields:
            - condition: OnSpokePresent
              jsonPaths: [.spec.replicas]
      feedbackRules:
        - type: WellKnownStatus
        - type: JSONPaths
          jsonPaths:
            - {name: wanted, path: .spec.replicas}
      conditionRules:
        - type: CEL
          condition: Redundant
          celExpressions: ["object.spec.replicas >= 2"]
