"""Renders an AddOnTemplate and an AddOnDeploymentConfig into one cluster's manifests."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from muster.addon_templates import pods
from muster.api.addon import DEFAULT_NAMESPACE, GROUP, HOOK_FINALIZER
from muster.api.addon_config import DeploymentConfigSpec, Mirror, TemplateSpec
from muster.api.meta import Json, Model
from muster.api.times import duration
from muster.errors import MusterError, TerminalError
from muster.manifests.identity import Identity, identity
from muster.manifests.kinds import group_kind, guess_plurals, guess_resource
from muster.pki.requests import SIGNER
from muster.works import orphaning, split
from muster.works.orphaning import Rule

ORPHAN = f"{GROUP}/deletion-orphan"
HOOK = HOOK_FINALIZER
HOOK_TIMEOUT = "fleet.muster.dev/pre-delete-timeout"
REGISTRIES = "open-cluster-management.io/image-registries"
WORKLOADS = ("apps", "Deployment"), ("apps", "DaemonSet")
_HOOK_KINDS = ("batch", "Job"), ("", "Pod")
_RBAC = "rbac.authorization.k8s.io"
_BINDINGS = (_RBAC, "RoleBinding"), (_RBAC, "ClusterRoleBinding")
_NAMESPACE = "", "Namespace"


class InvalidTemplate(TerminalError):
    """Only a change to the template, its config or the cluster's annotations can fix it."""


@dataclass
class RenderedAddOn:
    namespace: str = DEFAULT_NAMESPACE
    manifests: list[Json] = field(default_factory=list)
    hooks: list[Json] = field(default_factory=list)
    manifest_configs: list[Json] = field(default_factory=list)
    keep_requests: dict[Rule, bool] = field(default_factory=dict)  # Whether to orphan each object.


class _Registries(Model):
    registries: list[Mirror] = []


def substitute(value: Any, values: dict[str, str]) -> Any:
    """Replaces each {{NAME}} inside the string that holds it, so that a value cannot escape its field."""
    if isinstance(value, dict):
        return {substitute(key, values): substitute(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [substitute(item, values) for item in value]
    if not isinstance(value, str) or "{{" not in value:
        return value
    parts, at = [], 0
    while (start := value.find("{{", at)) >= 0:
        if (end := value.find("}}", start + 2)) < 0:
            raise InvalidTemplate(f"{value[start : start + 30]!r} has no closing }}}}")
        parts += [value[at:start], values.get(value[start + 2 : end], "")]
        at = end + 2
    return "".join([*parts, value[at:]])


def _signers(template: TemplateSpec) -> list[str]:
    signers = []
    for registration in template.registration or []:
        if registration.type == "KubeClient":
            signers.append(SIGNER)
        elif (custom := registration.custom_signer) is None:
            raise InvalidTemplate("a registration of type CustomSigner needs customSigner")
        elif custom.signer_name.startswith("kubernetes.io/"):
            raise InvalidTemplate(
                f"{custom.signer_name} is a Kubernetes signer, and cannot be a custom signer"
            )
        else:
            signers.append(custom.signer_name)
    return list(dict.fromkeys(signers))


def render(
    addon: str,
    cluster: str,
    template: TemplateSpec,
    config: DeploymentConfigSpec | None,
    registries: str = "",
) -> RenderedAddOn:
    """`registries` is the cluster's REGISTRIES annotation. Raises InvalidTemplate."""
    renderer = _Renderer(addon, cluster, template, config, registries)
    for index, raw in enumerate(template.agent_spec.workload.manifests):
        title = f"manifest {index + 1}"
        try:
            manifest = msgspec.json.decode(raw)
            title = f"{manifest['kind']} {manifest['metadata']['name']}"
            renderer.add(manifest)
        except MusterError as error:
            raise InvalidTemplate(f"{title}: {error}") from None
        except KeyError as error:
            raise InvalidTemplate(f"{title} has no {error.args[0]}") from None
        except (TypeError, AttributeError, RecursionError):
            raise InvalidTemplate(f"{title} has a field of the wrong type") from None
    return renderer.finish()


def guessed_plural(manifest: Json) -> str:
    return guess_resource(manifest["apiVersion"], manifest["kind"]).plural


def hook_timeout(hook: Json) -> float | None:
    text = (hook["metadata"].get("annotations") or {}).get(HOOK_TIMEOUT)
    return None if text is None else duration(text)


def _has_key(manifest: Json, key: str, *fields: str) -> bool:
    return any(key in (manifest["metadata"].get(name) or {}) for name in fields)


class _Renderer:
    def __init__(
        self,
        addon: str,
        cluster: str,
        template: TemplateSpec,
        config: DeploymentConfigSpec | None,
        registries: str,
    ) -> None:
        self._addon, self._template = addon, template
        self._config = config or DeploymentConfigSpec(agent_install_namespace="")
        self._namespace, self._signers = self._config.agent_install_namespace, _signers(template)
        self._mirrors = self._config.registries or _read_registries(registries)
        fixed = {"CLUSTER_NAME": cluster} | (
            {"INSTALL_NAMESPACE": self._namespace} if self._namespace else {}
        )
        # An empty list counts, as it does for OCM, so that migrating from OCM restarts no pod.
        self._values = {} if template.registration is None else {"HUB_KUBECONFIG": pods.HUB_KUBECONFIG}
        self._values |= {variable.name: variable.value for variable in self._config.customized_variables}
        self._values |= fixed
        names = "HUB_KUBECONFIG", "CLUSTER_NAME", "INSTALL_NAMESPACE"
        self._environment = {name: self._values[name] for name in names if name in self._values}
        self._manifests: dict[Identity, Json] = {}
        self._hooks: list[Json] = []
        self._shared_namespaces: set[Identity] = set()

    def add(self, source: Json) -> None:
        manifest = substitute(source, self._values)
        kind, metadata = group_kind(manifest), manifest["metadata"]
        if not metadata["name"]:
            raise InvalidTemplate("its name is empty once the variables are substituted")
        self._move_to_install_namespace(manifest)
        split.check_fits(manifest, "too large")
        if kind in _HOOK_KINDS and _has_key(manifest, HOOK, "annotations", "labels"):
            hook_timeout(manifest)
            pod = manifest["spec"] if kind[1] == "Pod" else manifest["spec"]["template"]["spec"]
            pods.mirror_images(pod, self._mirrors)
            self._hooks.append(manifest)
            return
        if kind in WORKLOADS:
            self._configure_workload(manifest)
        # A renamed namespace, or the one that add-ons share, may hold others' objects, and must not be deleted.
        if kind == _NAMESPACE and (
            metadata["name"] != source["metadata"]["name"] or metadata["name"] == DEFAULT_NAMESPACE
        ):
            self._shared_namespaces.add(identity(manifest))
        if self._manifests.setdefault(identity(manifest), manifest) != manifest and kind != _NAMESPACE:
            raise InvalidTemplate("the template has it twice, with different contents")

    def finish(self) -> RenderedAddOn:
        manifests = list(self._manifests.values())
        workload_namespaces = [
            manifest["metadata"].get("namespace")
            for kind in WORKLOADS
            for manifest in manifests
            if group_kind(manifest) == kind
        ]
        configs = substitute(msgspec.to_builtins(self._template.agent_spec.manifest_configs), self._values)
        for config in configs:
            if self._namespace and config["resourceIdentifier"].get("namespace"):
                config["resourceIdentifier"]["namespace"] = self._namespace
        namespace = next(filter(None, [self._namespace, *workload_namespaces]), DEFAULT_NAMESPACE)
        return RenderedAddOn(namespace, manifests, self._hooks, configs, self._keep_requests(manifests))

    def _keep_requests(self, manifests: Sequence[Json]) -> dict[Rule, bool]:
        plurals = guess_plurals(manifests)
        requests = orphaning.keep_requests(manifests, plurals)
        kept = [rule for rule, keep in requests.items() if keep]
        for (group, kind, namespace, name), manifest in self._manifests.items():
            if identity(manifest) in self._shared_namespaces or _has_key(manifest, ORPHAN, "annotations"):
                kept.append(Rule(group, plurals[group, kind], namespace, name))
        # Only the cluster knows whether a kind is namespaced, and an object that no rule matches is deleted.
        return requests | {scoped: True for rule in kept for scoped in (rule, rule._replace(namespace=""))}

    def _move_to_install_namespace(self, manifest: Json) -> None:
        if not self._namespace:
            return
        kind, metadata = group_kind(manifest), manifest["metadata"]
        subjects = manifest.get("subjects") or [] if kind in _BINDINGS else []
        for namespaced in (metadata, *subjects):
            if namespaced.get("namespace"):
                namespaced["namespace"] = self._namespace
        if kind == _NAMESPACE:
            metadata["name"] = self._namespace

    def _configure_workload(self, manifest: Json) -> None:
        pod, metadata = manifest["spec"]["template"]["spec"], manifest["metadata"]
        pods.set_environment(pod, self._environment)
        pods.mount_credentials(pod, self._addon, self._signers)
        pods.set_node_placement(pod, self._config)
        pods.mirror_images(pod, self._mirrors)
        ca_config_map, proxy = f"{self._addon}-proxy-ca", self._config.proxy_config
        if proxy and pods.set_proxy(pod, self._config, ca_config_map):
            added = {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": ca_config_map, "namespace": metadata.get("namespace", "")},
                "data": {pods.CA_FILE: base64.b64decode(proxy.ca_bundle).decode(errors="replace")},
            }
            self._manifests[identity(added)] = added
        pods.set_resources(pod, self._config, guessed_plural(manifest), metadata["name"])


def _read_registries(text: str) -> list[Mirror]:
    try:
        return msgspec.json.decode(text, type=_Registries).registries if text else []
    except msgspec.DecodeError as error:
        raise InvalidTemplate(f"the cluster's annotation {REGISTRIES} cannot be read: {error}") from None
