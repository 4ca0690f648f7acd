"""A web server for real clusters. It answers with the name of its node."""

import json

from tests.support.hosts.images import BUSYBOX

SERVICE = "10.96.0.80"


def manifests(image=BUSYBOX):
    container = {
        "name": "web",
        "image": image,
        "command": ["sh", "-c", "mkdir -p /www; echo $NODE > /www/index.html; exec httpd -f -p 8080 -h /www"],
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
    }
    labels = {"app": "web"}
    pod = {
        "metadata": {"labels": labels},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 1},
    }
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}}
    deployment["spec"] = {"selector": {"matchLabels": labels}, "template": pod}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}
    service["spec"] = {"clusterIP": SERVICE, "selector": labels, "ports": [{"port": 80, "targetPort": 8080}]}
    return f"{json.dumps(deployment)}\n{json.dumps(service)}"


def deliver(site, server, *targets, image=BUSYBOX):
    """With `muster apply`. Returns once it runs, as the control-plane host `server` sees it."""
    site.muster("apply", "web", "-f", "-", *targets, stdin=manifests(image))
    server.kubectl("rollout", "status", "deployment/web", "--timeout=5m")


def answers(host):
    """What the host gets from the Service, if anything."""
    request = f"exec 3<>/dev/tcp/{SERVICE}/80 && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && tail -n 1 <&3"
    return host.run("timeout", "3", "bash", "-c", request, check=False).stdout.strip()
