"""The specs of a template add-on's works: feedback rules, and which objects are orphaned."""

import msgspec
import pytest

from muster.api.addon import GROUP
from muster.api.kept import DELETE_DATA
from muster.api.meta import ObjectMeta
from muster.api.work import DeleteOption, SummarySpec, WorkSummary
from muster.hub.addons.work_specs import deploy_spec
from muster.works.orphaning import HELM_POLICY, Rule, fallbacks_of, orphans_all, rules_in
from muster.works.spec_stamp import Stamp
from tests.support.addons import annotated, rendered
from tests.support.claims import claim
from tests.support.objects import DEPLOYMENTS, config, config_map, deployment

ORPHAN = {f"{GROUP}/deletion-orphan": ""}
HELM_KEEP = {HELM_POLICY: "keep"}


def written(*manifests, live=None):
    """The work as the hub would cache it."""
    result = rendered(*manifests)
    spec, annotations = deploy_spec(result, result.manifests, live)
    metadata = ObjectMeta("w", annotations={key: value for key, value in annotations.items() if value})
    return WorkSummary(metadata, msgspec.convert(spec, SummarySpec))


def delete_option(*manifests, live=None):
    return written(*manifests, live=WorkSummary(ObjectMeta("w"), SummarySpec(live))).spec.delete_option


def orphaned(option):
    return [rule.name for rule in rules_in(option) if rule.namespace]


def test_the_templates_manifest_configs_are_merged_with_the_feedback_rules():
    given = config(DEPLOYMENTS, "agent", "own", updateStrategy={"type": "ServerSideApply"})
    result = rendered(
        deployment("agent", "own"), config={"agentInstallNamespace": "moved"}, manifestConfigs=[given]
    )
    (entry,) = deploy_spec(result, result.manifests, None)[0]["manifestConfigs"]
    assert entry["resourceIdentifier"]["namespace"] == "moved"
    assert entry["updateStrategy"] == given["updateStrategy"]
    assert entry["feedbackRules"] == [{"type": "WellKnownStatus"}]


@pytest.mark.parametrize("annotation", [ORPHAN, HELM_KEEP])
def test_an_orphaning_rule_outlives_its_manifest_but_not_its_annotation(annotation):
    first = delete_option(annotated(config_map("data", "ns"), **annotation), config_map("other", "ns"))
    assert orphaned(first) == ["data"]
    assert orphaned(delete_option(config_map("other", "ns"), live=first)) == ["data"]
    assert orphaned(delete_option(config_map("data", "ns"), live=first)) == []


@pytest.mark.parametrize("annotation", [ORPHAN, HELM_KEEP])
def test_a_cluster_scoped_object_is_kept_even_if_its_manifest_has_a_namespace(annotation):
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk", "namespace": "ns"}}
    assert Rule("", "persistentvolumes", "", "disk") in rules_in(
        delete_option(annotated(volume, **annotation))
    )


def test_the_policy_orphan_stays_and_keeps_the_rules():
    option = delete_option(annotated(config_map("data", "ns"), **ORPHAN), live=DeleteOption("Orphan"))
    assert (orphans_all(option), orphaned(option)) == (True, ["data"])


def test_the_hash_of_a_spec_is_stable():
    """Another hash would make an upgraded hub rewrite every add-on's works."""
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "data", "namespace": "ns"}}
    result = rendered(annotated(manifest, **ORPHAN))
    assert (
        Stamp.of(deploy_spec(result, result.manifests, None)[0], 1).hash == "81ae1273fdae9e261b6ef66b91d20078"
    )


def test_data_has_a_fallback_rule_that_outlives_its_manifest_and_goes_on_consent():
    rule = Rule("", "persistentvolumeclaims", "ns", "data")
    first = written(claim("data", "ns"), config_map("other", "ns"))
    for work in (
        first,
        written(claim("data", "ns"), live=first),
        written(config_map("other", "ns"), live=first),
    ):
        assert (rules_in(work.spec.delete_option), fallbacks_of(work)) == ([rule], {rule})
    consented = written(annotated(claim("data", "ns"), **{DELETE_DATA: "true"}), live=first)
    assert (consented.spec.delete_option, fallbacks_of(consented)) == (None, set())


def test_a_rule_that_the_template_asks_for_is_no_fallback():
    work = written(annotated(claim("data", "ns"), **HELM_KEEP), live=written(claim("data", "ns")))
    assert (orphaned(work.spec.delete_option), fallbacks_of(work)) == (["data"], set())
