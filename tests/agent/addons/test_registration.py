"""An add-on's hub credentials and its health by lease, between a real hub and a real agent."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from muster.agent.addons.issuers import RECORD_ANNOTATION
from muster.api.addon import ADDON_LABEL, ADDONS, Subject
from muster.api.builtin import (
    CLUSTER_ROLES,
    LEASES,
    ROLE_BINDINGS,
    SECRETS,
    SERVICE_ACCOUNTS,
    SIGNING_REQUESTS,
)
from muster.api.cluster import CLUSTERS, IDENTITY_PREFIX
from muster.api.times import timestamp
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import Forbidden
from muster.pki import keys
from muster.pki.addons import new_request, template_subject
from muster.pki.requests import NOT_APPROVED, SIGNER, approve
from tests.support.addons import kube_client
from tests.support.objects import CONFIG_MAPS
from tests.support.waiting import eventually, gone, unique


@pytest.fixture
async def role(hub):
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}]
    return (await hub.create(CLUSTER_ROLES, CLUSTER_ROLES.body(unique("reader"), rules=rules))).name


async def register(addon, namespace, members, *registration):
    await addon.template(registration=registration)
    await addon.config(namespace=namespace)
    await addon.define(config="config")
    for member in members:
        await addon.enable(member.name)


def mounted(secret, folder):
    """A client from the Secret's files, as the add-on's pod would mount them."""
    for name, content in secret.data.items():
        (folder / name).write_bytes(content)
    return Client(kubeconfig.load([folder / "kubeconfig"]))


async def may_list(client, namespace):
    try:
        await client.list(CONFIG_MAPS, namespace)
    except Forbidden:
        return False
    return True


async def renewed(cluster, secret, field):
    """Brings the renewal forward, and waits for it."""
    record = json.loads(secret.metadata.annotations[RECORD_ANNOTATION]) | {"renewAt": timestamp(1)}
    await cluster.update(
        SECRETS, secret, {"metadata": {"annotations": {RECORD_ANNOTATION: json.dumps(record)}}}
    )

    async def check():
        now = await cluster.get(SECRETS, secret.name, secret.metadata.namespace)
        return now.data[field] != secret.data[field] and now

    return await eventually(check)


async def test_a_certificate_has_rights_in_its_own_cluster_alone(
    addon, member, new_member, hub, cluster, namespace, role, tmp_path
):
    other, name = await new_member().join(), f"{addon.name}-hub-kubeconfig"
    await register(addon, namespace, [member], kube_client(role, "view", single=addon.namespace))
    await addon.enable(other.name, configs=[await addon.config("other", namespace=unique("other"))])
    await addon.wait_for_condition(other.name, "ClusterCertificateRotated", "True ClientCertificateUpdated")
    secret = await eventually(lambda: cluster.find(SECRETS, name, namespace))
    assert secret.data.keys() == {"tls.crt", "tls.key", "kubeconfig", "cluster-name"}
    assert len(await hub.list(ROLE_BINDINGS, labels=f"{ADDON_LABEL}={addon.name}")) == 6

    async with mounted(await renewed(cluster, secret, "tls.key"), tmp_path) as client:
        await eventually(lambda: may_list(client, member.name))
        assert not await may_list(client, other.name)

        async def is_denied():
            return not await may_list(client, member.name)

        await hub.patch(CLUSTERS, member.name, "", {"spec": {"hubAcceptsClient": False}})
        await eventually(is_denied)
        await hub.patch(CLUSTERS, member.name, "", {"spec": {"hubAcceptsClient": True}})
        await eventually(lambda: may_list(client, member.name))

    await addon.disable(member.name)
    await gone(cluster, SECRETS, name, namespace)

    async def only_the_others_bindings():
        left = await hub.list(ROLE_BINDINGS, labels=f"{ADDON_LABEL}={addon.name}")
        return [other.name in binding.name for binding in left] == [True] * 3

    await eventually(only_the_others_bindings)


async def test_a_cluster_cannot_request_another_identity_or_extra_groups(
    addon, running_hub, new_member, hub, hub_plane, namespace
):
    own = await new_member().join()
    similar = await new_member(name=f"{own.name}0").join()
    await register(addon, namespace, [own], kube_client())
    await addon.wait_for_condition(own.name, "ClusterCertificateRotated", "True")
    subject = template_subject(own.name, addon.name)
    extra_group = Subject(subject.user, [*subject.groups, "admins"])

    for requester, requested, cause in (
        (similar, subject, "does not come from the agent"),
        (own, extra_group, "its groups are not"),
    ):
        group = IDENTITY_PREFIX + requester.name
        user = (await hub.get(CLUSTERS, requester.name)).agent_user
        async with Client(hub_plane.connection_as(user, group)) as client:
            body = new_request(own.name, addon.name, SIGNER, requested, keys.new_key())
            request = await client.create(SIGNING_REQUESTS, body)

        async def explained(name=request.name):
            live = await hub.get(SIGNING_REQUESTS, name)
            return NOT_APPROVED in live.metadata.annotations and live

        refused = await eventually(explained)
        assert cause in refused.metadata.annotations[NOT_APPROVED]
        assert refused.pending


async def test_an_agent_that_has_a_token_gives_its_add_ons_tokens(
    addon, running_hub, new_member, cluster, namespace, role, tmp_path
):
    member = await new_member(driver="token").join()
    await register(addon, namespace, [member], kube_client(role))
    await addon.wait_for_condition(member.name, "TokenRefreshed", "True AddonTokenRefreshed")
    async with mounted(
        await cluster.get(SECRETS, f"{addon.name}-hub-kubeconfig", namespace), tmp_path
    ) as client:
        await eventually(lambda: may_list(client, member.name))


async def test_the_token_driver_works_and_can_be_switched_to_certificates(
    addon, running_hub, new_member, hub, cluster, namespace, role, tmp_path
):
    member, name = await new_member(addon_driver="token").join(), f"{addon.name}-hub-kubeconfig"
    await register(addon, namespace, [member], kube_client(role))
    await addon.wait_for_condition(member.name, "TokenRefreshed", "True AddonTokenRefreshed")
    first = await cluster.get(SECRETS, name, namespace)
    assert first.data.keys() == {"token", "kubeconfig", "cluster-name"}

    account = await hub.get(SERVICE_ACCOUNTS, f"{addon.name}-agent", member.name)
    await hub.delete(SERVICE_ACCOUNTS, account)  # The hub makes another, and the old token is invalid.

    async def changed(field):
        secret = await cluster.get(SECRETS, name, namespace)
        return secret.data.get(field) not in (None, first.data.get(field)) and secret

    async with mounted(await eventually(lambda: changed("token")), tmp_path) as client:
        await eventually(lambda: may_list(client, member.name))
        assert not await may_list(client, "default")

    await member.stop()
    await member.start(addon_driver="csr")
    secret = await eventually(lambda: changed("tls.crt"))
    assert "token" not in secret.data
    async with mounted(secret, tmp_path) as client:
        await eventually(lambda: may_list(client, member.name))
    await gone(hub, SERVICE_ACCOUNTS, account.name, member.name)


async def test_a_custom_signer_signs_with_its_ca_once_that_exists(addon, member, hub, cluster, namespace):
    ca_secret = {"name": "ca", "namespace": addon.namespace}
    subject = {"user": "probe", "groups": ["probes"], "organizationUnit": ["edge"]}
    signer = {"signerName": "example.com/mesh", "signingCA": ca_secret, "subject": subject}
    key, name, now = rsa.generate_private_key(65537, 2048), keys.subject("mesh-ca"), datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(hours=2))
    authority = builder.sign(key, hashes.SHA256())
    private = key.private_bytes(keys.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    await register(addon, namespace, [member], {"type": "CustomSigner", "customSigner": signer})
    await addon.wait_for_condition(
        member.name, "ClusterCertificateRotated", f"the Secret {addon.namespace}/ca, does not exist"
    )

    data = {"tls.crt": authority.public_bytes(keys.PEM), "tls.key": private}
    await hub.create(SECRETS, SECRETS.body("ca", addon.namespace, data=data))
    (request,) = await hub.list(SIGNING_REQUESTS, labels=f"{ADDON_LABEL}={addon.name}")
    await hub.delete(SIGNING_REQUESTS, request)  # The agent asks again, which spares the wait for a recheck.
    secret = await eventually(
        lambda: cluster.find(SECRETS, f"{addon.name}-example.com-mesh-client-cert", namespace)
    )
    certificate = x509.load_pem_x509_certificate(secret.data["tls.crt"])
    certificate.verify_directly_issued_by(authority)
    assert certificate.subject.rfc4514_string() == "CN=probe,O=probes,OU=edge"
    assert certificate.not_valid_after_utc == authority.not_valid_after_utc
    assert "kubeconfig" not in secret.data

    await addon.template()  # The registration is gone from the template.
    await gone(cluster, SECRETS, secret.name, namespace)


async def test_an_add_on_with_its_own_manager_registers_and_is_checked_by_lease(
    addon, member, hub, cluster, namespace, clock
):
    await addon.define(version=None)
    await addon.enable(member.name, installNamespace=namespace)
    await addon.wait_for_condition(member.name, "Available", "Unknown ManagedClusterAddOnLeaseNotFound")
    for age, expected in (
        (400, "False ManagedClusterAddOnLeaseUpdateStopped"),
        (0, "True ManagedClusterAddOnLeaseUpdated"),
    ):
        spec = {"renewTime": timestamp(clock.now() - age, micro=True)}
        await cluster.apply(LEASES, LEASES.body(addon.name, namespace, spec=spec))
        await addon.wait_for_condition(member.name, "Available", expected)

    await hub.patch(
        ADDONS, addon.name, member.name, {"status": {"registrations": [{"signerName": SIGNER}]}}, "status"
    )
    (request,) = await eventually(lambda: hub.list(SIGNING_REQUESTS, labels=f"{ADDON_LABEL}={addon.name}"))
    group = f"{IDENTITY_PREFIX}cluster:{member.name}:addon:{addon.name}"
    assert keys.users_and_groups(x509.load_pem_x509_csr(request.spec.request)) == (
        [f"{group}:agent:{addon.name}"],
        [group],
    )
    await approve(hub, request, "ByItsManager", "")  # It would conflict if the hub had touched the request.
    await eventually(lambda: cluster.find(SECRETS, f"{addon.name}-hub-kubeconfig", namespace))

    await member.stop()  # What is disabled while the agent is down is cleaned up when it starts.
    await addon.disable(member.name)
    await member.start()
    await gone(cluster, SECRETS, f"{addon.name}-hub-kubeconfig", namespace)
