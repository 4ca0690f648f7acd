"""Writes the Helm charts' templates and CRDs from the manifests that `muster init` and `muster join` apply."""

import json
import re
from pathlib import Path
from typing import Any

from muster import __version__
from muster.api.builtin import NAMESPACES, SECRETS
from muster.api.cluster import AGENT_NAMESPACE
from muster.api.klusterlet import BOOTSTRAP_SECRET
from muster.api.meta import Json
from muster.api.operator import PULL_SECRET
from muster.formats import yaml
from muster.install.operators import AGENT, HUB, Side, operator_manifests

FOLDER = Path(__file__).parents[1] / "charts"
_NOTICE = "# Written by `make charts`, from deploy/charts.py.\n"
_IMAGE = 'required "set image to the reference of Muster\'s image" .Values.image'
_VALUES = {HUB.name: "clusterManager", AGENT.name: "klusterlet"}
_SPEC = {
    HUB.name: f'(dict "{HUB.image_field}" .Values.image)',
    AGENT.name: f'(dict "{AGENT.image_field}" .Values.image "deployOption" (dict "mode" "Singleton")'
    ' "clusterName" (required "set clusterName to the cluster\'s name on the hub" .Values.clusterName))',
}


def files(side: Side) -> dict[str, str]:
    """Everything in the side's chart but values.yaml."""
    _, crd, account, role, binding, secret, workload = operator_manifests(
        side, "any", "any", pull_secret=b"{}"
    )
    for manifest in (account, secret, workload):
        manifest["metadata"]["namespace"] = _value(".Release.Namespace")
    binding["subjects"][0]["namespace"] = _value(".Release.Namespace")
    secret["data"][".dockerconfigjson"] = _value("b64enc .Values.pullSecret")
    _take_values(workload)
    chart = {
        "apiVersion": "v2",
        "name": f"muster-{side.runs}",
        "description": f"Muster's {side.runs}, run by its operator from a {side.resource.kind}",
        "version": __version__,
        "appVersion": __version__,
    }
    return {
        "Chart.yaml": _NOTICE + yaml.dump(chart | ({"kubeVersion": ">=1.30.0-0"} if side is HUB else {})),
        "values.schema.json": json.dumps(_schema(side), indent=2) + "\n",
        f"crds/{side.resource.plural}.yaml": _NOTICE + yaml.dump(crd),
        "templates/operator.yaml": _template(account, role, binding, workload)
        + _when(".Values.pullSecret", secret),
        f"templates/{side.name}.yaml": _object(side),
        "templates/uninstall.yaml": _template(_uninstall_job(side, workload)),
    }


def _take_values(workload: Json) -> None:
    pod = workload["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    words = " ".join(map(json.dumps, container["args"]))
    container |= {
        "image": _value(_IMAGE),
        "args": _value(f"concat (list {words}) .Values.operator.arguments"),
        "resources": _value(".Values.operator.resources"),
    }
    for variable in container["env"]:
        if variable.get("value") == "any":
            variable["value"] = _value(".Values.image")
    private = '(or .Values.existingPullSecret (ne .Values.pullSecret ""))'
    pod["imagePullSecrets"] = _value(f'ternary (list (dict "name" "{PULL_SECRET}")) list {private}')
    pod |= {key: _value(f".Values.operator.{key}") for key in ("nodeSelector", "tolerations")}


def _object(side: Side) -> str:
    values = f".Values.{_VALUES[side.name]}"
    metadata = {"annotations": _value(f"{values}.annotations")}
    spec = _value(f"mergeOverwrite {_SPEC[side.name]} {values}.spec")
    text = _template(side.resource.body(side.name, "", metadata, spec=spec))
    if side is HUB:
        return text
    namespace = _value(f'default "{AGENT_NAMESPACE}" {values}.spec.namespace')
    # The operator removes it if it is empty. Helm would take whatever is in it along.
    kept = NAMESPACES.body(namespace, "", {"annotations": {"helm.sh/resource-policy": "keep"}})
    data = {"kubeconfig": _value("b64enc .Values.bootstrapKubeconfig")}
    return text + _when(
        ".Values.bootstrapKubeconfig", kept, SECRETS.body(BOOTSTRAP_SECRET, namespace, data=data)
    )


def _uninstall_job(side: Side, workload: Json) -> Json:
    """Helm would delete the operator along with its object, and nobody would be left to clean up."""
    pod = workload["spec"]["template"]["spec"]
    kept = ("image", "resources", "securityContext", "terminationMessagePolicy")
    container = {key: pod["containers"][0][key] for key in kept}
    container |= {"name": "uninstall", "args": ["uninstall", side.runs, "--keep-operator"]}
    spec = {key: value for key, value in pod.items() if key not in ("affinity", "volumes")}
    hook = {"helm.sh/hook": "pre-delete", "helm.sh/hook-delete-policy": "before-hook-creation,hook-succeeded"}
    metadata = {"name": f"{side.operator}-uninstall", "namespace": workload["metadata"]["namespace"]}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata | {"annotations": hook},
        "spec": {
            "backoffLimit": 0,
            "template": {"spec": spec | {"restartPolicy": "Never", "containers": [container]}},
        },
    }


def _schema(side: Side) -> Json:
    """A mistyped value is refused, where Helm by itself would ignore it."""

    def of(**types: Any) -> Json:
        fields = {key: {"type": type} if isinstance(type, str) else type for key, type in types.items()}
        return {"type": "object", "additionalProperties": False, "properties": fields}

    texts = {"type": "object", "additionalProperties": {"type": "string"}}
    words = {"type": "array", "items": {"type": "string"}}
    return of(
        **{"global": "object", _VALUES[side.name]: of(annotations=texts, spec="object")},
        image="string",
        pullSecret="string",
        existingPullSecret="boolean",
        operator=of(arguments=words, resources="object", nodeSelector=texts, tolerations="array"),
        **({"clusterName": "string", "bootstrapKubeconfig": "string"} if side is AGENT else {}),
    )


def _value(expression: str) -> str:
    """Stands for a template action in a manifest, as one word that YAML leaves alone."""
    return f"ACTION{expression.encode().hex()}"


def _documents(*manifests: Json) -> str:
    text = "".join(f"---\n{yaml.dump(each)}" for each in manifests)
    # As JSON, a value of any shape and content fits on its line.
    return re.sub(
        "ACTION([0-9a-f]+)", lambda found: f"{{{{ {bytes.fromhex(found[1]).decode()} | toJson }}}}", text
    )


def _template(*manifests: Json) -> str:
    return f"{{{{- /* {_NOTICE[2:-1]} */ -}}}}\n{_documents(*manifests)}"


def _when(condition: str, *manifests: Json) -> str:
    return f"{{{{- if {condition} }}}}\n{_documents(*manifests)}{{{{- end }}}}\n"


def main() -> None:
    for side in (HUB, AGENT):
        for name, text in files(side).items():
            path = FOLDER / f"muster-{side.runs}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)


if __name__ == "__main__":
    main()
