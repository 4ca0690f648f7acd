# A patch, for `muster apply --patch`.
clusterSelector: region=eu
target: {kind: Deployment, name: web}
merge:
  spec:
    template:
      spec:
        containers:
          - name: web
            env:
              - {name: TZ, value: Europe/Paris}
