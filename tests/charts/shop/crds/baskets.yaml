apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: baskets.charts.example.com}
spec:
  group: charts.example.com
  scope: Namespaced
  names: {plural: baskets, singular: basket, kind: Basket}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
