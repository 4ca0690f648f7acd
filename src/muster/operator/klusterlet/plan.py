"""Pure: the agent that a Klusterlet asks for."""

import re
from dataclasses import dataclass

from muster.api import klusterlet as api
from muster.api.builtin import Secret
from muster.api.cluster import AGENT_ANNOTATION_PREFIX, AGENT_NAMESPACE, check_cluster_name
from muster.api.klusterlet import HostAlias, Klusterlet, KlusterletSpec, Registration, Work
from muster.api.meta import Json
from muster.api.times import duration
from muster.install import pods, roles
from muster.install.operators import AGENT
from muster.kube.kubeconfig import is_http_url
from muster.operator.place import Installed, check_name, is_reserved
from muster.operator.pods import FOLDER, Workload, server_annotation
from muster.operator.review import Gate, Review, check_labels
from muster.operator.settings import OperatorSettings

ROLE = "agent"
MODES = "Default", "Singleton", "Hosted", "SingletonHosted"
CREDENTIAL = f"{api.MANAGED_SECRET}-agent"
OCM_DEPLOYMENTS = "registration-agent", "work-agent"
MIN_CERTIFICATE_SECONDS = 3600

_REGISTRATION, _WORK = "spec.registrationConfiguration", "spec.workConfiguration"
_REGISTRATION_GATES = {
    "ClusterClaim": Gate.ALWAYS,
    "ClusterProperty": Gate.ALWAYS,
    "AddonManagement": Gate.ALWAYS,
    "MultipleHubs": Gate.OFF,
    "V1beta1CSRAPICompatibility": Gate.NEVER,
}
_WORK_GATES = {"ExecutorValidatingCaches": Gate.ALWAYS, "RawFeedbackJsonString": Gate.ALWAYS}
_OBJECT_NAME = r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"


@dataclass(frozen=True)
class Plan:
    name: str
    review: Review
    place: Installed
    cluster_name: str
    managed_namespace: str  # Holds the agent's account on the managed cluster.
    bootstrap_secrets: list[str]
    alias: HostAlias | None
    any_kind: bool
    workload: Workload

    @property
    def managed_account(self) -> roles.Account:
        return roles.agent_account(self.name, self.managed_namespace)

    @property
    def account(self) -> roles.Account:
        return roles.agent_account(self.name, self.place.namespace)

    def managed_access(self) -> list[Json]:
        more = roles.any_kind_access(self.name, self.managed_account) if self.any_kind else []
        return [*roles.agent_access(self.name, self.managed_account), *more]

    def deployment(
        self, replicas: int, labels: dict[str, str], pull_secrets: list[Json], server: str
    ) -> Json:
        return pods.deployment(
            deployment_name(self.name),
            self.account,
            ROLE,
            self.workload.image,
            self.workload.arguments,
            labels=labels,
            # That of OCM's Deployment of this name, which cannot change.
            selector={"app": "klusterlet-agent"},
            container=self.workload.container_fields(),
            pod=self.workload.pod_fields(pull_secrets),
            annotations=server_annotation(server),
            replicas=replicas,
            ready_path="/healthz",  # An upgrade must not have to wait for the hub, or for acceptance.
        )


def deployment_name(klusterlet: str) -> str:
    return f"{klusterlet}-agent"


def place_of(klusterlet: Klusterlet) -> Installed:
    spec = klusterlet.spec or KlusterletSpec()
    hosted = spec.deploy_option is not None and spec.deploy_option.mode in MODES[2:]
    return Installed(1, hosted, klusterlet.name if hosted else spec.namespace or AGENT_NAMESPACE)


def plan(
    klusterlet: Klusterlet, settings: OperatorSettings, identity: Secret | None, before: Installed | None
) -> Plan:
    """`identity` is what an agent has stored. One that has joined keeps its names, or it would have to again."""
    spec, review, place = klusterlet.spec or KlusterletSpec(), Review(), place_of(klusterlet)
    stored = {
        key: value.decode(errors="replace") for key, value in (identity.data if identity else {}).items()
    }
    place.agent = stored.get("agent-name") or (before and before.agent) or klusterlet.metadata.uid
    cluster_name = spec.cluster_name or stored.get("cluster-name") or klusterlet.metadata.uid
    review.check("spec.clusterName", check_cluster_name, cluster_name)
    if stored.get("tls.crt") and stored.get("cluster-name", cluster_name) != cluster_name:
        review.invalid.append(
            f"spec.clusterName: the cluster has joined as {stored['cluster-name']}; to join anew, "
            f"delete the Secret {api.IDENTITY_SECRET}"
        )
    _review_place(klusterlet.name, spec, place, settings, review)
    images = {
        AGENT.image_field: spec.image_pull_spec,
        "registrationImagePullSpec": spec.registration_image_pull_spec,
        "workImagePullSpec": spec.work_image_pull_spec,
    }
    image = review.image(settings.image, AGENT.image_field, images)
    registration = spec.registration_configuration or Registration()
    hubs, hub_options = _hubs(registration, review)
    secrets = {f"bootstrap-{index}": name for index, name in enumerate(hubs)}
    command = [
        "agent",
        f"--cluster-name={cluster_name}",
        f"--agent-id={place.agent}",
        f"--namespace={place.namespace}",
        *(f"--bootstrap-kubeconfig={FOLDER / key / 'kubeconfig'}" for key in secrets),
        *(["--hosted", f"--kubeconfig={FOLDER / 'managed/kubeconfig'}"] if place.hosted else []),
        *hub_options,
        *_urls(spec, review),
        *_registration(registration, review),
        *_cluster_metadata(registration, review),
        *_work(spec.work_configuration or Work(), review),
    ]
    resources = review.resources(spec.resource_requirement, {"cpu": "10m", "memory": "64Mi"})
    alias = spec.hub_api_server_host_alias
    pod = review.placement(spec.node_placement) | _pod(spec, review)
    any_kind = review.choice(klusterlet, api.ANY_KIND, "false", "true") == "true"
    review.choice(klusterlet, api.ON_REMOVAL, "Keep", "Hold")
    # Another release's image may know other options.
    arguments = review.arguments(
        klusterlet, command, settings.check_command if image == settings.image else None
    )
    workload = Workload(
        image, arguments, resources, pod, secrets | ({"managed": CREDENTIAL} if place.hosted else {})
    )
    managed_namespace = spec.namespace or AGENT_NAMESPACE
    return Plan(
        klusterlet.name, review, place, cluster_name, managed_namespace, hubs, alias, any_kind, workload
    )


def _review_place(
    name: str, spec: KlusterletSpec, place: Installed, settings: OperatorSettings, review: Review
) -> None:
    check_name(name, place, settings, review)
    if spec.deploy_option and spec.deploy_option.mode not in ("", *MODES):
        review.invalid.append(
            f"spec.deployOption.mode: {spec.deploy_option.mode!r} is not one of {', '.join(MODES)}"
        )
    if is_reserved(namespace := spec.namespace or AGENT_NAMESPACE, settings):
        review.invalid.append(f"spec.namespace: {namespace} has another use")


def _pod(spec: KlusterletSpec, review: Review) -> Json:
    alias, priority = spec.hub_api_server_host_alias, spec.priority_class_name
    if priority and not re.fullmatch(_OBJECT_NAME, priority):
        review.invalid.append(f"spec.priorityClassName: {priority!r} is not a valid name")
    aliases = [{"ip": alias.ip, "hostnames": [alias.hostname.lower()]}] if alias else []
    return {"hostAliases": aliases, "priorityClassName": priority}


def _hubs(registration: Registration, review: Review) -> tuple[list[str], list[str]]:
    """The bootstrap Secrets, by preference, and the options for choosing among them."""
    path, configs = f"{_REGISTRATION}.bootstrapKubeConfigs", registration.bootstrap_kube_configs
    several = "MultipleHubs" in review.gates(_REGISTRATION, registration, _REGISTRATION_GATES)
    local = configs.local_secrets_config if configs and configs.type == "LocalSecrets" else None
    if not several:
        if local:
            review.skipped.append(f"{path}: it needs the gate MultipleHubs")
        return [api.BOOTSTRAP_SECRET], []
    names = [each.name for each in local.kube_config_secrets] if local else []
    if not local or not names or not all(re.fullmatch(_OBJECT_NAME, name) for name in names):
        review.invalid.append(f"{path}: MultipleHubs needs the type LocalSecrets, and the names of Secrets")
        return [api.BOOTSTRAP_SECRET], []
    return list(dict.fromkeys(names)), [f"--hub-timeout={local.hub_connection_timeout_seconds}s"]


def _urls(spec: KlusterletSpec, review: Review) -> list[str]:
    # clusteradm writes an empty one when it cannot find the cluster's address.
    given = {index: each for index, each in enumerate(spec.external_server_urls) if each.url}
    for index, each in given.items():
        if not each.url.startswith("https://") or not is_http_url(each.url):
            review.invalid.append(f"spec.externalServerURLs[{index}].url: {each.url!r} is not an https URL")
        if each.ca_bundle:
            review.skipped.append(
                f"spec.externalServerURLs[{index}].caBundle: the cluster's own CA is reported"
            )
    return [f"--external-url={each.url}" for each in given.values()]


def _registration(registration: Registration, review: Review) -> list[str]:
    options = []
    if (driver := registration.registration_driver) and driver.auth_type != "csr":
        path = f"{_REGISTRATION}.registrationDriver.authType"
        review.refused.append(f"{path}: Muster has no {driver.auth_type} driver, only csr")
    if seconds := registration.client_cert_expiration_seconds:
        options.append(f"--certificate-lifetime={seconds}s")
        if seconds < MIN_CERTIFICATE_SECONDS:
            review.invalid.append(f"{_REGISTRATION}.clientCertExpirationSeconds: it must be at least 3600")
    if claims := registration.cluster_claim_configuration:
        options.append(f"--max-custom-claims={claims.max_custom_cluster_claims}")
        options += [f"--reserved-claim-suffix={each}" for each in claims.reserved_cluster_claim_suffixes]
        if claims.max_custom_cluster_claims < 0 or not all(
            map(str.strip, claims.reserved_cluster_claim_suffixes)
        ):
            review.invalid.append(
                f"{_REGISTRATION}.clusterClaimConfiguration: a negative limit, or a blank suffix"
            )
    if addons := registration.add_on_kube_client_registration_driver:
        options.append(f"--addon-driver={addons.auth_type or 'csr'}")
        if addons.token and addons.token.expiration_seconds:
            path = f"{_REGISTRATION}.addOnKubeClientRegistrationDriver.token.expirationSeconds"
            review.skipped.append(f"{path}: the agent chooses how long tokens last")
    _review_rates(_REGISTRATION, review, kubeAPI=(registration.kube_api_qps, registration.kube_api_burst))
    return options


def _cluster_metadata(registration: Registration, review: Review) -> list[str]:
    """In order, since another order would restart the agent."""
    annotations = {
        k: v for k, v in registration.cluster_annotations.items() if k.startswith(AGENT_ANNOTATION_PREFIX)
    }
    if annotations != registration.cluster_annotations:
        review.skipped.append(
            f"{_REGISTRATION}.clusterAnnotations: a key must start with {AGENT_ANNOTATION_PREFIX}"
        )
    review.check(f"{_REGISTRATION}.clusterAnnotations", check_labels, dict.fromkeys(annotations, ""))
    review.check(f"{_REGISTRATION}.clusterLabels", check_labels, registration.cluster_labels)
    parts = {"annotation": annotations, "label": registration.cluster_labels}
    return [
        f"--{flag}={key}={value}" for flag, pairs in parts.items() for key, value in sorted(pairs.items())
    ]


def _work(work: Work, review: Review) -> list[str]:
    review.gates(_WORK, work, _WORK_GATES)
    rates = {"kubeAPI": (work.kube_api_qps, work.kube_api_burst)}
    _review_rates(_WORK, review, **rates, hubKubeAPI=(work.hub_kube_api_qps, work.hub_kube_api_burst))
    if work.status_sync_interval:
        review.skipped.append(f"{_WORK}.statusSyncInterval: status is watched, not polled")
    grace = work.applied_manifest_work_eviction_grace_period
    if grace and duration(grace) <= 0:
        review.invalid.append(
            f"{_WORK}.appliedManifestWorkEvictionGracePeriod: it must be above 0, or left out"
        )
    return [f"--eviction-grace-period={grace}"] if grace else []


def _review_rates(path: str, review: Review, **rates: tuple[int, int]) -> None:
    defaults = Work().kube_api_qps, Work().kube_api_burst
    for prefix, values in rates.items():
        for suffix, value, default in zip(("QPS", "Burst"), values, defaults, strict=True):
            if value not in (0, default):
                review.skipped.append(
                    f"{path}.{prefix}{suffix}: Muster limits requests in flight, not their rate"
                )
