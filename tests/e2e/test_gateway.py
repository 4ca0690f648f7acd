"""kubectl through the gateway to a real node, whose API server the client cannot reach."""

import json
import subprocess

import pytest

from tests.support.hosts import packages, workload
from tests.support.hosts.site import running_site

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def test_exec_cp_port_forward_and_logs(installed, tmp_path):
    with running_site(installed, tmp_path) as site:
        (node,) = site.nodes("one")
        site.muster(
            "cluster", "create", "edge", "--control-plane=one", *site.spec_option("edge"), *site.bundle()
        )
        workload.deliver(site, node)
        subject = {"kind": "Group", "name": "muster:system:masters"}
        binding = {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": "admins"},
        }
        binding |= {"subjects": [subject], "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}}
        site.muster("apply", "access", "-f", "-", stdin=json.dumps(binding))
        hub, direct, config = site.lab.hub, tmp_path / "direct", tmp_path / "through"
        direct.write_text(site.muster("cluster", "kubeconfig", "edge"))
        node.run("iptables", "-I", "INPUT", "-s", hub.address, "-p", "tcp", "--syn", "-j", "REJECT")
        with pytest.raises((AssertionError, subprocess.CalledProcessError)):
            site.kubectl(direct, "get", "nodes")
        config.write_text(site.muster("kubeconfig", "edge"))
        pod = site.kubectl(config, "get", "pods", "-ojsonpath={.items[0].metadata.name}")
        kubectl = f"{packages.kubernetes() / 'kubectl'} --kubeconfig={config} --cache-dir={tmp_path}/cache"

        def shell(script):
            return hub.run("bash", "-ec", script).stdout

        for websockets in "true", "false":
            switches = " ".join(
                f"KUBECTL_{x}_WEBSOCKETS={websockets}" for x in ("REMOTE_COMMAND", "PORT_FORWARD")
            )
            k = f"env {switches} {kubectl}"
            assert shell(f"echo in | {k} exec -i {pod} -- sh -c 'cat; exit 3' || echo $?").split() == [
                "in",
                "3",
            ]
            shell(f"cd {tmp_path}; head -c 20M /dev/urandom > sent")
            shell(f"cd {tmp_path}; {k} cp sent {pod}:/file; {k} cp {pod}:/file got; cmp sent got")
            fetch = (
                "exec 3<>/dev/tcp/127.0.0.1/8099 && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && tail -n 1 <&3"
            )
            forward = (
                f"coproc {k} port-forward {pod} 8099:8080; trap 'kill $COPROC_PID' EXIT; read -u $COPROC"
            )
            assert shell(f"{forward}; {fetch}").strip() == "one"

        write = f"{kubectl} exec {pod} -- sh -c 'echo $0 > /proc/1/fd/1'"
        shell(f"{write} first")
        follow = f"coproc {kubectl} logs -f {pod}; trap 'kill $COPROC_PID' EXIT; read -u $COPROC a"
        follow += f"; {write} second; read -u $COPROC b"
        assert shell(f"{follow}; echo $a $b").split() == ["first", "second"]
        assert f"[edge/{pod}/web] second" in site.muster("logs", "web")
        assert "Started" in site.muster("events", "web")
        assert pod in site.muster("find", "pods", "--image", "busybox")
        assert site.muster("kubectl", "edge", "--", "exec", pod, "--", "echo", "--", "hello").split() == [
            "--",
            "hello",
        ]
        audit = [json.loads(line) for line in (tmp_path / "fleet/logs/audit.log").read_text().splitlines()]
        assert {x["method"] for x in audit if x.get("status") == 101} == {
            "GET",
            "POST",
        }  # WebSocket and SPDY.
