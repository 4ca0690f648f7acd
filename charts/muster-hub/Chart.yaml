# Written by `make charts`, from deploy/charts.py.
apiVersion: v2
appVersion: 0.1.0
description: Muster's hub, run by its operator from a ClusterManager
kubeVersion: '>=1.30.0-0'
name: muster-hub
version: 0.1.0
