"""Computes the agent that a Klusterlet asks for: its command line, Deployment and RBAC."""

import re
from dataclasses import dataclass

from muster.api import klusterlet as api
from muster.api.builtin import Secret
from muster.api.cluster import AGENT_ANNOTATION_PREFIX, AGENT_NAMESPACE, check_cluster_name
from muster.api.klusterlet import HostAlias, Klusterlet, KlusterletSpec, Registration, Work
from muster.api.meta import Json
from muster.api.times import duration
from muster.install import pods, process_rbac
from muster.install.location import Location, is_reserved, validate_name
from muster.install.operators import AGENT
from muster.install.settings import PlanSettings
from muster.install.validation import Gate, Validation, check_labels
from muster.install.workload import MOUNT_ROOT, Workload, server_annotation
from muster.kube.kubeconfig import is_http_url

ROLE = "agent"
MODES = "Default", "Singleton", "Hosted", "SingletonHosted"
KUBECONFIG_SECRET = f"{api.MANAGED_SECRET}-agent"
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
class AgentPlan:
    name: str
    validation: Validation
    location: Location
    cluster_name: str
    managed_namespace: str  # Holds the agent's account on the managed cluster.
    bootstrap_secrets: list[str]
    alias: HostAlias | None
    any_kind: bool
    workload: Workload

    @property
    def managed_account(self) -> process_rbac.Account:
        return process_rbac.agent_account(self.name, self.managed_namespace)

    @property
    def account(self) -> process_rbac.Account:
        return process_rbac.agent_account(self.name, self.location.namespace)

    def managed_rbac(self) -> list[Json]:
        optional = process_rbac.any_kind_access(self.name, self.managed_account) if self.any_kind else []
        return [*process_rbac.agent_access(self.name, self.managed_account), *optional]

    def deployment(
        self, replicas: int, labels: dict[str, str], pull_secrets: list[Json], server_digest: str
    ) -> Json:
        return pods.deployment(
            deployment_name(self.name),
            self.account,
            ROLE,
            self.workload.image,
            self.workload.arguments,
            labels=labels,
            # The selector of OCM's Deployment of the same name. It is immutable.
            selector={"app": "klusterlet-agent"},
            container=self.workload.container_fields(),
            pod=self.workload.pod_fields(pull_secrets),
            annotations=server_annotation(server_digest),
            replicas=replicas,
            ready_path="/healthz",  # An upgrade must not have to wait for the hub, or for acceptance.
        )


def deployment_name(klusterlet: str) -> str:
    return f"{klusterlet}-agent"


def desired_location(klusterlet: Klusterlet) -> Location:
    spec = klusterlet.spec or KlusterletSpec()
    hosted = spec.deploy_option is not None and spec.deploy_option.mode in MODES[2:]
    return Location(1, hosted, klusterlet.name if hosted else spec.namespace or AGENT_NAMESPACE)


def plan(
    klusterlet: Klusterlet, settings: PlanSettings, identity: Secret | None, recorded: Location | None
) -> AgentPlan:
    """Validates the spec and plans the agent.

    `identity` is the agent's credential Secret. A joined agent keeps its names, or it would have to join again.
    """
    spec, validation, location = (
        klusterlet.spec or KlusterletSpec(),
        Validation(),
        desired_location(klusterlet),
    )
    stored = {
        key: value.decode(errors="replace") for key, value in (identity.data if identity else {}).items()
    }
    location.agent = stored.get("agent-name") or (recorded and recorded.agent) or klusterlet.metadata.uid
    cluster_name = spec.cluster_name or stored.get("cluster-name") or klusterlet.metadata.uid
    validation.check("spec.clusterName", check_cluster_name, cluster_name)
    has_joined = stored.get("tls.crt") or stored.get("token")
    if has_joined and stored.get("cluster-name", cluster_name) != cluster_name:
        validation.invalid.append(
            f"spec.clusterName: the cluster has joined as {stored['cluster-name']}; to join again, "
            f"delete the Secret {api.IDENTITY_SECRET}"
        )
    _validate_location(klusterlet.name, spec, location, settings, validation)
    images = {
        AGENT.image_field: spec.image_pull_spec,
        "registrationImagePullSpec": spec.registration_image_pull_spec,
        "workImagePullSpec": spec.work_image_pull_spec,
    }
    image = validation.image(settings.image, AGENT.image_field, images)
    registration = spec.registration_configuration or Registration()
    hubs, hub_options = _bootstrap_settings(registration, validation)
    secrets = {f"bootstrap-{index}": name for index, name in enumerate(hubs)}
    command = [
        "agent",
        f"--cluster-name={cluster_name}",
        f"--agent-id={location.agent}",
        f"--namespace={location.namespace}",
        *(f"--bootstrap-kubeconfig={MOUNT_ROOT / key / 'kubeconfig'}" for key in secrets),
        *(["--hosted", f"--kubeconfig={MOUNT_ROOT / 'managed/kubeconfig'}"] if location.hosted else []),
        *hub_options,
        *_url_options(spec, validation),
        *_registration_options(registration, validation),
        *_cluster_metadata_options(registration, validation),
        *_work_options(spec.work_configuration or Work(), validation),
        *(
            ["--no-tunnel"]
            if validation.annotation_choice(klusterlet, api.TUNNEL, "true", "false") == "false"
            else []
        ),
    ]
    resources = validation.resources(spec.resource_requirement, {"cpu": "10m", "memory": "64Mi"})
    alias = spec.hub_api_server_host_alias
    pod = validation.node_placement(spec.node_placement) | _pod_fields(spec, validation)
    any_kind = validation.annotation_choice(klusterlet, api.ANY_KIND, "false", "true") == "true"
    validation.annotation_choice(klusterlet, api.ON_REMOVAL, "Keep", "Hold")
    # An image of another release may accept other options.
    arguments = validation.arguments(
        klusterlet, command, settings.check_command if image == settings.image else None
    )
    workload = Workload(
        image,
        arguments,
        resources,
        pod,
        secrets | ({"managed": KUBECONFIG_SECRET} if location.hosted else {}),
    )
    managed_namespace = spec.namespace or AGENT_NAMESPACE
    return AgentPlan(
        klusterlet.name,
        validation,
        location,
        cluster_name,
        managed_namespace,
        hubs,
        alias,
        any_kind,
        workload,
    )


def _validate_location(
    name: str, spec: KlusterletSpec, location: Location, settings: PlanSettings, validation: Validation
) -> None:
    validate_name(name, location, settings, validation)
    if spec.deploy_option and spec.deploy_option.mode not in ("", *MODES):
        validation.invalid.append(
            f"spec.deployOption.mode: {spec.deploy_option.mode!r} is not one of {', '.join(MODES)}"
        )
    if is_reserved(namespace := spec.namespace or AGENT_NAMESPACE, settings):
        validation.invalid.append(f"spec.namespace: {namespace} is reserved")


def _pod_fields(spec: KlusterletSpec, validation: Validation) -> Json:
    alias, priority = spec.hub_api_server_host_alias, spec.priority_class_name
    if priority and not re.fullmatch(_OBJECT_NAME, priority):
        validation.invalid.append(f"spec.priorityClassName: {priority!r} is not a valid name")
    aliases = [{"ip": alias.ip, "hostnames": [alias.hostname.lower()]}] if alias else []
    return {"hostAliases": aliases, "priorityClassName": priority}


def _bootstrap_settings(registration: Registration, validation: Validation) -> tuple[list[str], list[str]]:
    """Returns the bootstrap Secrets in order of preference, and the options for choosing among them."""
    path, configs = f"{_REGISTRATION}.bootstrapKubeConfigs", registration.bootstrap_kube_configs
    multiple_hubs = "MultipleHubs" in validation.feature_gates(
        _REGISTRATION, registration, _REGISTRATION_GATES
    )
    local = configs.local_secrets_config if configs and configs.type == "LocalSecrets" else None
    if not multiple_hubs:
        if local:
            validation.ignored.append(f"{path}: it needs the gate MultipleHubs")
        return [api.BOOTSTRAP_SECRET], []
    names = [secret.name for secret in local.kube_config_secrets] if local else []
    if not local or not names or not all(re.fullmatch(_OBJECT_NAME, name) for name in names):
        validation.invalid.append(
            f"{path}: MultipleHubs needs the type LocalSecrets, and the names of Secrets"
        )
        return [api.BOOTSTRAP_SECRET], []
    return list(dict.fromkeys(names)), [f"--hub-timeout={local.hub_connection_timeout_seconds}s"]


def _url_options(spec: KlusterletSpec, validation: Validation) -> list[str]:
    # clusteradm writes an empty one when it cannot find the cluster's address.
    given = {index: config for index, config in enumerate(spec.external_server_urls) if config.url}
    for index, config in given.items():
        if not config.url.startswith("https://") or not is_http_url(config.url):
            validation.invalid.append(
                f"spec.externalServerURLs[{index}].url: {config.url!r} is not an https URL"
            )
        if config.ca_bundle:
            validation.ignored.append(
                f"spec.externalServerURLs[{index}].caBundle: the cluster's own CA is reported"
            )
    return [f"--external-url={config.url}" for config in given.values()]


def _registration_options(registration: Registration, validation: Validation) -> list[str]:
    options = []
    if (driver := registration.registration_driver) and driver.auth_type != "csr":
        path = f"{_REGISTRATION}.registrationDriver.authType"
        validation.unsupported.append(f"{path}: Muster has no {driver.auth_type} driver, only csr")
    if seconds := registration.client_cert_expiration_seconds:
        options.append(f"--certificate-lifetime={seconds}s")
        if seconds < MIN_CERTIFICATE_SECONDS:
            validation.invalid.append(
                f"{_REGISTRATION}.clientCertExpirationSeconds: it must be at least 3600"
            )
    if claims := registration.cluster_claim_configuration:
        options.append(f"--max-custom-claims={claims.max_custom_cluster_claims}")
        options += [f"--reserved-claim-suffix={suffix}" for suffix in claims.reserved_cluster_claim_suffixes]
        if claims.max_custom_cluster_claims < 0 or not all(
            map(str.strip, claims.reserved_cluster_claim_suffixes)
        ):
            validation.invalid.append(
                f"{_REGISTRATION}.clusterClaimConfiguration: a negative limit, or a blank suffix"
            )
    if addons := registration.add_on_kube_client_registration_driver:
        options.append(f"--addon-driver={addons.auth_type or 'csr'}")
        if addons.token and addons.token.expiration_seconds:
            path = f"{_REGISTRATION}.addOnKubeClientRegistrationDriver.token.expirationSeconds"
            validation.ignored.append(f"{path}: the agent chooses how long tokens last")
    _validate_rate_limits(
        _REGISTRATION, validation, kubeAPI=(registration.kube_api_qps, registration.kube_api_burst)
    )
    return options


def _cluster_metadata_options(registration: Registration, validation: Validation) -> list[str]:
    """Sorted, since a change of order would restart the agent."""
    annotations = {
        key: value
        for key, value in registration.cluster_annotations.items()
        if key.startswith(AGENT_ANNOTATION_PREFIX)
    }
    if annotations != registration.cluster_annotations:
        validation.ignored.append(
            f"{_REGISTRATION}.clusterAnnotations: a key must start with {AGENT_ANNOTATION_PREFIX}"
        )
    validation.check(f"{_REGISTRATION}.clusterAnnotations", check_labels, dict.fromkeys(annotations, ""))
    validation.check(f"{_REGISTRATION}.clusterLabels", check_labels, registration.cluster_labels)
    parts = {"annotation": annotations, "label": registration.cluster_labels}
    return [
        f"--{flag}={key}={value}" for flag, pairs in parts.items() for key, value in sorted(pairs.items())
    ]


def _work_options(work: Work, validation: Validation) -> list[str]:
    validation.feature_gates(_WORK, work, _WORK_GATES)
    rates = {"kubeAPI": (work.kube_api_qps, work.kube_api_burst)}
    _validate_rate_limits(
        _WORK, validation, **rates, hubKubeAPI=(work.hub_kube_api_qps, work.hub_kube_api_burst)
    )
    if work.status_sync_interval:
        validation.ignored.append(f"{_WORK}.statusSyncInterval: status is watched, not polled")
    grace = work.applied_manifest_work_eviction_grace_period
    if grace and duration(grace) <= 0:
        validation.invalid.append(
            f"{_WORK}.appliedManifestWorkEvictionGracePeriod: it must be above 0, or left out"
        )
    return [f"--eviction-grace-period={grace}"] if grace else []


def _validate_rate_limits(path: str, validation: Validation, **rates: tuple[int, int]) -> None:
    defaults = Work().kube_api_qps, Work().kube_api_burst
    for prefix, values in rates.items():
        for suffix, value, default in zip(("QPS", "Burst"), values, defaults, strict=True):
            if value not in (0, default):
                validation.ignored.append(
                    f"{path}.{prefix}{suffix}: Muster limits requests in flight, not their rate"
                )
