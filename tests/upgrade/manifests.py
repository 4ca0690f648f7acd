"""The input of the upgrade tests, as plain JSON that does not change with Muster's models."""

import base64

APP_LABEL = "example.com/app"


def _manifest(api_version, kind, name, namespace, **fields):
    metadata = {"name": name, "namespace": namespace, "labels": {APP_LABEL: name}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def application(name, version, *, image="app:1", replicas=1, **data):
    """A ConfigMap that holds the version, and a Deployment that does not depend on it."""
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": image}]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pod}
    return [
        _manifest("v1", "ConfigMap", name, "default", data={"version": version, **data}),
        _manifest("apps/v1", "Deployment", name, "default", spec=spec),
    ]


def shop(version, replicas=1):
    """An application with placeholders, a Secret and a claim. Its objects get their namespace from `-n`."""
    location = "$(muster.cluster) in $(muster.label.region)"
    claim_spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = _manifest("v1", "PersistentVolumeClaim", "shop", None, spec=claim_spec)
    # A local cluster has no volumes to bind it to.
    claim["metadata"]["annotations"] = {"fleet.muster.dev/health": "ignore"}
    manifests = [
        *application("shop", version, image=f"shop:{version}", replicas=replicas, location=location),
        _manifest("v1", "Secret", "shop", None, data=shop_secret_data(version)),
        claim,
    ]
    for manifest in manifests:
        del manifest["metadata"]["namespace"]
    return manifests


def shop_secret_data(version):
    return {"password": base64.b64encode(f"password-{version}".encode()).decode()}


def shop_patch(version):
    return {"clusters": ["cluster2"], "target": {"kind": "ConfigMap"}, "merge": {"data": {"patch": version}}}


def work(name, cluster, version):
    spec = {"workload": {"manifests": application(name, version)}}
    return _manifest("work.open-cluster-management.io/v1", "ManifestWork", name, cluster, spec=spec)


def replica_set(name, version):
    """A replica set for every cluster, with its Placement and binding."""
    cluster_group, work_group = "cluster.open-cluster-management.io", "work.open-cluster-management.io"
    tolerations = [
        {"key": f"{cluster_group}/{taint}", "operator": "Exists"} for taint in ("unreachable", "unavailable")
    ]
    binding = {"clusterSet": "global"}
    spec = {
        "placementRefs": [{"name": name}],
        "manifestWorkTemplate": {"workload": {"manifests": application(name, version)}},
    }
    return [
        _manifest(f"{cluster_group}/v1beta2", "ManagedClusterSetBinding", "global", "default", spec=binding),
        _manifest(
            f"{cluster_group}/v1beta1", "Placement", name, "default", spec={"tolerations": tolerations}
        ),
        _manifest(f"{work_group}/v1alpha1", "ManifestWorkReplicaSet", name, "default", spec=spec),
    ]


_CHART_TEMPLATE = """
{{- $labels := dict "example.com/app" "chart" | toJson }}
{{- $live := lookup "v1" "Secret" .Release.Namespace "chart" }}
apiVersion: v1
kind: Secret
metadata: {name: chart, labels: {{ $labels }}}
data: {password: {{ dig "data" "password" (randAlphaNum 20 | b64enc) $live }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: chart, labels: {{ $labels }}}
data: {version: {{ .Values.version }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: chart-hook, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}
data: {version: {{ .Values.version }}}
"""
_CHART_CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: gadgets, kind: Gadget}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
"""


def write_chart(folder):
    """It has a random password, a hook and a CRD."""
    files = {
        "Chart.yaml": "{apiVersion: v2, name: chart, version: 1.0.0}",
        "templates/all.yaml": _CHART_TEMPLATE,
        "crds/gadgets.yaml": _CHART_CRD,
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
