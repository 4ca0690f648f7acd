apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: shards.charts.example.com}
spec:
  group: charts.example.com
  scope: Namespaced
  names: {plural: shards, singular: shard, kind: Shard}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
