"""From blank machines to running pods and back, in test hosts and through the command line alone."""

import json

import pytest

from tests.support.hosts.lab import wait_for
from tests.support.hosts.site import assert_clean, running_site, state_of
from tests.support.hosts.workload import answers, deliver


@pytest.mark.timeout(1500)
def test_two_blank_hosts_become_a_cluster_that_runs_a_pod_and_are_clean_after_its_deletion(
    installed, tmp_path
):
    with running_site(installed, tmp_path) as site:
        one, two = site.nodes("one", "two")
        blank = [state_of(one), state_of(two)]
        create = ["cluster", "create", "edge", "--control-plane=one", "--workers=two", "--label=tier=edge"]
        create += [*site.spec_option("edge"), *site.bundle()]

        assert "init" in site.muster(*create, "--dry-run")
        assert site.get("kubeadmclusters")["items"] == []
        assert "init: done" in site.muster(*create)
        assert [operation["spec"]["type"] for operation in site.operations()] == ["Create"]
        managed = site.get("cluster", "edge")
        assert managed["metadata"]["labels"]["tier"] == "edge"
        assert {condition["type"]: condition["status"] for condition in managed["status"]["conditions"]}[
            "ManagedClusterConditionAvailable"
        ] == "True"

        deliver(site, one, "-l", "tier=edge")
        assert wait_for(lambda: answers(one), "the pod, from the other host") == "two"
        kubeconfig = tmp_path / "edge.kubeconfig"
        site.muster("cluster", "kubeconfig", "edge", "-o", kubeconfig)
        assert "node/two" in site.kubectl(kubeconfig, "get", "nodes", "-o", "name")

        public = json.dumps([site.operations(), site.get("nodetasks"), site.get("kubeadmclusters")])
        public += site.muster("operation", "logs", site.operations()[0]["metadata"]["name"])
        secrets = site.secret_values("muster-nodes", "token", "kubeconfig")
        assert len(secrets) >= 2
        assert [secret for secret in secrets if secret in public] == []

        two.run("systemctl", "stop", "kubelet", "containerd")  # Its pods run on.
        site.muster("cluster", "delete", "edge", "--yes")
        assert_clean(one, blank[0])
        assert_clean(two, blank[1])
        assert site.get("clusters")["items"] == site.get("kubeadmclusters")["items"] == []
        wait_for(lambda: not site.secret_values("muster-nodes", "token", "kubeconfig"), "its Secrets to go")
        site.muster("node", "remove", "one", "two")
