apiVersion: fleet.muster.dev/v1alpha1
kind: Release
metadata:
  name: shop
spec:
  source: {name: fleet, path: shop}
  defaultNamespace: shop
  createNamespace: true
  rollout:
    stages:
    - name: dev
      selector: {matchLabels: {env: dev}}
    - name: prod
      approval: true
      windows:
      - {schedule: "0 9 * * 1-4", duration: 6h, timeZone: Europe/Berlin}
