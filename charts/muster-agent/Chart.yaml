# Written by `make charts`, from deploy/charts.py.
apiVersion: v2
appVersion: 0.1.0
description: Muster's agent, run by its operator from a Klusterlet
name: muster-agent
version: 0.1.0
