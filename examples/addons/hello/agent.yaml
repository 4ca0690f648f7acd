# An add-on's agent. `muster addon create hello -f examples/addons/hello` makes a template of this folder.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hello
data:
  greeting: "{{GREETING}} from {{CLUSTER_NAME}}"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  selector:
    matchLabels: {app: hello}
  template:
    metadata:
      labels: {app: hello}
    spec:
      containers:
        - name: hello
          image: docker.io/library/busybox:1.37
          command: [sh, -c, 'while echo "$greeting"; do sleep 60; done']
          envFrom:
            - configMapRef: {name: hello}
