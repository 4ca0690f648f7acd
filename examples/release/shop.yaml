# $(muster....) is filled in for each cluster.
apiVersion: v1
kind: ConfigMap
metadata:
  name: page
data:
  index.html: The shop on $(muster.cluster), in $(muster.label.region)
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: $(muster.label.replicas | default 2 | int)
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: nginx:1.28
          ports:
            - containerPort: 80
          volumeMounts:
            - {name: page, mountPath: /usr/share/nginx/html}
      volumes:
        - name: page
          configMap: {name: page}
