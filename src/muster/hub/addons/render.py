"""Pure: turns a template and a deployment config into one cluster's manifests."""

import base64
from dataclasses import dataclass, field
from typing import Any

import msgspec

from muster.api.addon import DEFAULT_NAMESPACE, GROUP, HOOK_FINALIZER
from muster.api.addon_config import DeploymentConfigSpec, Mirror, TemplateSpec
from muster.api.meta import Json, Model
from muster.api.times import duration
from muster.errors import MusterError
from muster.hub.addons import pods
from muster.manifests.identity import Identity, identity
from muster.manifests.kinds import defined_by, group_kind, guessed
from muster.pki.requests import SIGNER
from muster.works import split

ORPHAN = f"{GROUP}/deletion-orphan"
HOOK = HOOK_FINALIZER
HOOK_TIMEOUT = "fleet.muster.dev/pre-delete-timeout"
REGISTRIES = "open-cluster-management.io/image-registries"
WORKLOADS = ("apps", "Deployment"), ("apps", "DaemonSet")
_HOOK_KINDS = ("batch", "Job"), ("", "Pod")
_RBAC = "rbac.authorization.k8s.io"
_BINDINGS = (_RBAC, "RoleBinding"), (_RBAC, "ClusterRoleBinding")
_NAMESPACE = "", "Namespace"


class BadTemplate(MusterError):
    pass


@dataclass
class Rendered:
    namespace: str = DEFAULT_NAMESPACE
    manifests: list[Json] = field(default_factory=list)
    hooks: list[Json] = field(default_factory=list)
    configs: list[Json] = field(default_factory=list)  # The template's manifestConfigs.
    orphans: list[Json] = field(default_factory=list)  # Orphaning rules.


class _Registries(Model):
    registries: list[Mirror] = []


def fill(value: Any, values: dict[str, str]) -> Any:
    """Replaces each {{NAME}} inside the string that holds it, so that no value can reach beyond its field."""
    if isinstance(value, dict):
        return {fill(key, values): fill(each, values) for key, each in value.items()}
    if isinstance(value, list):
        return [fill(each, values) for each in value]
    if not isinstance(value, str) or "{{" not in value:
        return value
    parts, at = [], 0
    while (start := value.find("{{", at)) >= 0:
        if (end := value.find("}}", start + 2)) < 0:
            raise BadTemplate(f"{value[start : start + 30]!r} has no closing }}}}")
        parts += [value[at:start], values.get(value[start + 2 : end], "")]
        at = end + 2
    return "".join([*parts, value[at:]])


def signers(template: TemplateSpec) -> list[str]:
    found = []
    for each in template.registration or []:
        if each.type == "KubeClient":
            found.append(SIGNER)
        elif each.custom_signer is None:
            raise BadTemplate("a registration of type CustomSigner needs customSigner")
        elif each.custom_signer.signer_name.startswith("kubernetes.io/"):
            raise BadTemplate(f"{each.custom_signer.signer_name} is Kubernetes' own, and no custom signer")
        else:
            found.append(each.custom_signer.signer_name)
    return list(dict.fromkeys(found))


def render(
    addon: str,
    cluster: str,
    template: TemplateSpec,
    config: DeploymentConfigSpec | None,
    registries: str = "",
) -> Rendered:
    """`registries` is the cluster's annotation of that name. Raises BadTemplate."""
    renderer = _Renderer(addon, cluster, template, config, registries)
    for index, raw in enumerate(template.agent_spec.workload.manifests):
        what = f"manifest {index + 1}"
        try:
            manifest = msgspec.json.decode(raw)
            what = f"{manifest['kind']} {manifest['metadata']['name']}"
            renderer.add(manifest)
        except MusterError as error:
            raise BadTemplate(f"{what}: {error}") from None
        except KeyError as error:
            raise BadTemplate(f"{what} has no {error.args[0]}") from None
        except (TypeError, AttributeError, RecursionError):
            raise BadTemplate(f"{what} has a field of the wrong type") from None
    return renderer.finish()


def identifier(manifest: Json, plural: str = "") -> Json:
    group, kind, namespace, name = identity(manifest)
    resource = plural or guessed(manifest["apiVersion"], kind).plural
    return {"group": group, "resource": resource, "namespace": namespace, "name": name}


def hook_timeout(hook: Json) -> float | None:
    text = (hook["metadata"].get("annotations") or {}).get(HOOK_TIMEOUT)
    return None if text is None else duration(text)


def _marked(manifest: Json, mark: str, *fields: str) -> bool:
    return any(mark in (manifest["metadata"].get(each) or {}) for each in fields)


class _Renderer:
    def __init__(
        self,
        addon: str,
        cluster: str,
        template: TemplateSpec,
        config: DeploymentConfigSpec | None,
        mirrors: str,
    ) -> None:
        self._addon, self._template = addon, template
        self._config = config or DeploymentConfigSpec(agent_install_namespace="")
        self._namespace, self._signers = self._config.agent_install_namespace, signers(template)
        self._mirrors = self._config.registries or _read_registries(mirrors)
        fixed = {"CLUSTER_NAME": cluster} | (
            {"INSTALL_NAMESPACE": self._namespace} if self._namespace else {}
        )
        # An empty list counts, as it does for OCM, so that a move from there restarts no pod.
        self._values = {} if template.registration is None else {"HUB_KUBECONFIG": pods.HUB_KUBECONFIG}
        self._values |= {each.name: each.value for each in self._config.customized_variables} | fixed
        names = "HUB_KUBECONFIG", "CLUSTER_NAME", "INSTALL_NAMESPACE"
        self._environment = {name: self._values[name] for name in names if name in self._values}
        self._manifests: dict[Identity, Json] = {}
        self._hooks: list[Json] = []
        self._shared: set[Identity] = set()

    def add(self, source: Json) -> None:
        manifest = fill(source, self._values)
        kind, metadata = group_kind(manifest), manifest["metadata"]
        if not metadata["name"]:
            raise BadTemplate("its name is empty once the variables are filled in")
        self._relocate(manifest)
        split.check_fits(manifest, "too large")
        if kind in _HOOK_KINDS and _marked(manifest, HOOK, "annotations", "labels"):
            hook_timeout(manifest)
            pod = manifest["spec"] if kind[1] == "Pod" else manifest["spec"]["template"]["spec"]
            pods.mirror_images(pod, self._mirrors)
            self._hooks.append(manifest)
            return
        if kind in WORKLOADS:
            self._decorate(manifest)
        # A namespace that the template did not name itself, or that add-ons share, may hold anything.
        if kind == _NAMESPACE and (
            metadata["name"] != source["metadata"]["name"] or metadata["name"] == DEFAULT_NAMESPACE
        ):
            self._shared.add(identity(manifest))
        if self._manifests.setdefault(identity(manifest), manifest) != manifest and kind != _NAMESPACE:
            raise BadTemplate("the template has it twice, with different contents")

    def finish(self) -> Rendered:
        manifests = list(self._manifests.values())
        spaces = [
            x["metadata"].get("namespace") for kind in WORKLOADS for x in manifests if group_kind(x) == kind
        ]
        configs = fill(msgspec.to_builtins(self._template.agent_spec.manifest_configs), self._values)
        for each in configs:
            if self._namespace and each["resourceIdentifier"].get("namespace"):
                each["resourceIdentifier"]["namespace"] = self._namespace
        defined, orphans = defined_by(manifests), []
        for key, each in self._manifests.items():
            if key in self._shared or _marked(each, ORPHAN, "annotations"):
                known = defined.get((each["apiVersion"], each["kind"]))
                rule = identifier(each, known.plural if known else "")
                # Only the cluster knows whether the kind has namespaces, and a rule that misses deletes.
                orphans += [rule, rule | {"namespace": ""}] if rule["namespace"] else [rule]
        namespace = next(filter(None, [self._namespace, *spaces]), DEFAULT_NAMESPACE)
        return Rendered(namespace, manifests, self._hooks, configs, orphans)

    def _relocate(self, manifest: Json) -> None:
        if not self._namespace:
            return
        kind, metadata = group_kind(manifest), manifest["metadata"]
        subjects = manifest.get("subjects") or [] if kind in _BINDINGS else []
        for holder in (metadata, *subjects):
            if holder.get("namespace"):
                holder["namespace"] = self._namespace
        if kind == _NAMESPACE:
            metadata["name"] = self._namespace

    def _decorate(self, manifest: Json) -> None:
        pod, metadata = manifest["spec"]["template"]["spec"], manifest["metadata"]
        pods.set_environment(pod, self._environment)
        pods.mount_credentials(pod, self._addon, self._signers)
        pods.place(pod, self._config)
        pods.mirror_images(pod, self._mirrors)
        ca_map, proxy = f"{self._addon}-proxy-ca", self._config.proxy_config
        if proxy and pods.use_proxy(pod, self._config, ca_map):
            added = {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": ca_map, "namespace": metadata.get("namespace", "")},
                "data": {pods.CA_FILE: base64.b64decode(proxy.ca_bundle).decode(errors="replace")},
            }
            self._manifests[identity(added)] = added
        pods.set_resources(pod, self._config, identifier(manifest)["resource"], metadata["name"])


def _read_registries(text: str) -> list[Mirror]:
    try:
        return msgspec.json.decode(text, type=_Registries).registries if text else []
    except msgspec.DecodeError as error:
        raise BadTemplate(f"the cluster's annotation {REGISTRIES} cannot be read: {error}") from None
