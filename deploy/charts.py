"""Writes the Helm charts' templates and CRDs from the manifests that `muster init` and `muster join` apply."""

import json
import re
from pathlib import Path
from typing import Any

from muster import __version__
from muster.api.builtin import NAMESPACES, SECRETS
from muster.api.cluster import AGENT_NAMESPACE
from muster.api.cluster_manager import CA_BUNDLE, DASHBOARD_URL, GATEWAY_URL, NO_PROXY, PROXY, SERVICE_TYPE
from muster.api.klusterlet import BOOTSTRAP_SECRET
from muster.api.meta import Json
from muster.api.operator import PULL_SECRET
from muster.formats import yaml
from muster.install.operators import AGENT, HUB, Side, operator_manifests

FOLDER = Path(__file__).parents[1] / "charts"
_NOTICE = "# Written by `make charts`, from deploy/charts.py.\n"
_IMAGE = 'required "set image to the reference of Muster\'s image" .Values.image'
_VALUES_KEY = {HUB.name: "clusterManager", AGENT.name: "klusterlet"}
_DEFAULT_SPEC = {
    HUB.name: f'(dict "{HUB.image_field}" .Values.image)',
    AGENT.name: f'(dict "{AGENT.image_field}" .Values.image "deployOption" (dict "mode" "Singleton")'
    ' "clusterName" (required "set clusterName to the cluster\'s name on the hub" .Values.clusterName))',
}
# The hub's pods get their proxy from annotations. An agent, its add-ons and its operator get theirs from the
# bootstrap kubeconfig.
_PROXY_HELPER = {
    HUB.name: """\
{{- define "muster.annotations" -}}
{{- $all := dict -}}
{{- range $key, $value := dict KEYS -}}
{{- if $value }}{{ $_ := set $all $key $value }}{{ end -}}
{{- end -}}
{{- mergeOverwrite $all .Values.clusterManager.annotations | toJson -}}
{{- end -}}
""".replace(
        "KEYS",
        f'"{PROXY}" .Values.proxy.url "{NO_PROXY}" .Values.proxy.noProxy "{CA_BUNDLE}" .Values.proxy.ca'
        f' "{GATEWAY_URL}" .Values.gateway.url "{DASHBOARD_URL}" .Values.dashboard.url'
        f' "{SERVICE_TYPE}" .Values.serviceType',
    ),
    AGENT.name: """\
{{- define "muster.bootstrap" -}}
{{- if or .Values.proxy.url .Values.proxy.ca -}}
{{- $config := fromYaml .Values.bootstrapKubeconfig -}}
{{- range required "bootstrapKubeconfig is not a kubeconfig" $config.clusters -}}
{{- if $.Values.proxy.url }}{{ $_ := set .cluster "proxy-url" $.Values.proxy.url }}{{ end -}}
{{- if $.Values.proxy.ca -}}
{{- $own := get .cluster "certificate-authority-data" | b64dec -}}
{{- $_ := set .cluster "certificate-authority-data" (printf "%s\\n%s" $own $.Values.proxy.ca | b64enc) -}}
{{- end -}}
{{- end -}}
{{- toYaml $config -}}
{{- else -}}
{{- .Values.bootstrapKubeconfig -}}
{{- end -}}
{{- end -}}
""",
}
_PROXY_NEEDS_BOOTSTRAP = """\
{{- if and (or .Values.proxy.url .Values.proxy.ca) (not .Values.bootstrapKubeconfig) }}
{{- fail "proxy needs bootstrapKubeconfig; in a Secret of your own, set proxy-url and the CA yourself" }}
{{- end }}
"""


def files(side: Side) -> dict[str, str]:
    """The content of every file in the chart except values.yaml, by path."""
    _, crd, account, role, binding, secret, deployment = operator_manifests(
        side, "any", "any", pull_secret=b"{}"
    )
    for manifest in (account, secret, deployment):
        manifest["metadata"]["namespace"] = _placeholder(".Release.Namespace")
    binding["subjects"][0]["namespace"] = _placeholder(".Release.Namespace")
    secret["data"][".dockerconfigjson"] = _placeholder("b64enc .Values.pullSecret")
    _substitute_values(deployment)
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
        "templates/operator.yaml": _template(account, role, binding, deployment)
        + _conditional(".Values.pullSecret", secret),
        f"templates/{side.name}.yaml": _owner_template(side),
        "templates/uninstall.yaml": _template(_uninstall_job(side, deployment)),
        "templates/_proxy.tpl": _template() + _PROXY_HELPER[side.name],
    }


def _substitute_values(deployment: Json) -> None:
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    arguments = " ".join(map(json.dumps, container["args"]))
    container |= {
        "image": _placeholder(_IMAGE),
        "args": _placeholder(f"concat (list {arguments}) .Values.operator.arguments"),
        "resources": _placeholder(".Values.operator.resources"),
    }
    for variable in container["env"]:
        if variable.get("value") == "any":
            variable["value"] = _placeholder(".Values.image")
    has_pull_secret = '(or .Values.existingPullSecret (ne .Values.pullSecret ""))'
    pod["imagePullSecrets"] = _placeholder(
        f'ternary (list (dict "name" "{PULL_SECRET}")) list {has_pull_secret}'
    )
    pod |= {key: _placeholder(f".Values.operator.{key}") for key in ("nodeSelector", "tolerations")}


def _owner_template(side: Side) -> str:
    values = f".Values.{_VALUES_KEY[side.name]}"
    annotations = 'include "muster.annotations" . | fromJson' if side is HUB else f"{values}.annotations"
    metadata = {"annotations": _placeholder(annotations)}
    spec = _placeholder(f"mergeOverwrite {_DEFAULT_SPEC[side.name]} {values}.spec")
    text = _template(side.resource.body(side.name, "", metadata, spec=spec))
    if side is HUB:
        return text
    namespace = _placeholder(f'default "{AGENT_NAMESPACE}" {values}.spec.namespace')
    # The operator deletes it if it is empty. Helm would delete it with everything in it.
    kept = NAMESPACES.body(namespace, "", {"annotations": {"helm.sh/resource-policy": "keep"}})
    data = {"kubeconfig": _placeholder('include "muster.bootstrap" . | b64enc')}
    return (
        text
        + _PROXY_NEEDS_BOOTSTRAP
        + _conditional(
            ".Values.bootstrapKubeconfig", kept, SECRETS.body(BOOTSTRAP_SECRET, namespace, data=data)
        )
    )


def _uninstall_job(side: Side, deployment: Json) -> Json:
    """A pre-delete hook. Helm would otherwise delete the operator before it has cleaned up after its object."""
    pod = deployment["spec"]["template"]["spec"]
    kept = ("image", "resources", "securityContext", "terminationMessagePolicy")
    container = {key: pod["containers"][0][key] for key in kept}
    container |= {"name": "uninstall", "args": ["uninstall", side.runs, "--keep-operator"]}
    spec = {key: value for key, value in pod.items() if key not in ("affinity", "volumes")}
    hook = {"helm.sh/hook": "pre-delete", "helm.sh/hook-delete-policy": "before-hook-creation,hook-succeeded"}
    metadata = {"name": f"{side.operator_name}-uninstall", "namespace": deployment["metadata"]["namespace"]}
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
    """The schema of the values. It rejects a mistyped key, which Helm would otherwise ignore."""

    def object_of(**types: Any) -> Json:
        fields = {key: {"type": type} if isinstance(type, str) else type for key, type in types.items()}
        return {"type": "object", "additionalProperties": False, "properties": fields}

    string_map = {"type": "object", "additionalProperties": {"type": "string"}}
    string_list = {"type": "array", "items": {"type": "string"}}
    return object_of(
        **{"global": "object", _VALUES_KEY[side.name]: object_of(annotations=string_map, spec="object")},
        image="string",
        pullSecret="string",
        existingPullSecret="boolean",
        proxy=object_of(
            url={"type": "string", "pattern": "^(https?://[^ ]+)?$"},
            ca={"type": "string", "pattern": "^$|-----BEGIN CERTIFICATE-----"},
            **({"noProxy": "string"} if side is HUB else {}),
        ),
        operator=object_of(
            arguments=string_list, resources="object", nodeSelector=string_map, tolerations="array"
        ),
        **(
            {
                "gateway": object_of(url="string"),
                "dashboard": object_of(url="string"),
                "serviceType": "string",
            }
            if side is HUB
            else {}
        ),
        **({"clusterName": "string", "bootstrapKubeconfig": "string"} if side is AGENT else {}),
    )


def _placeholder(expression: str) -> str:
    """A placeholder for a template action, encoded as one word so that YAML does not quote it."""
    return f"ACTION{expression.encode().hex()}"


def _documents(*manifests: Json) -> str:
    text = "".join(f"---\n{yaml.dump(manifest)}" for manifest in manifests)
    # As JSON, a value of any shape and content fits on its line.
    return re.sub(
        "ACTION([0-9a-f]+)", lambda found: f"{{{{ {bytes.fromhex(found[1]).decode()} | toJson }}}}", text
    )


def _template(*manifests: Json) -> str:
    return f"{{{{- /* {_NOTICE[2:-1]} */ -}}}}\n{_documents(*manifests)}"


def _conditional(condition: str, *manifests: Json) -> str:
    return f"{{{{- if {condition} }}}}\n{_documents(*manifests)}{{{{- end }}}}\n"


def main() -> None:
    for side in (HUB, AGENT):
        for name, text in files(side).items():
            path = FOLDER / f"muster-{side.runs}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)


if __name__ == "__main__":
    main()
