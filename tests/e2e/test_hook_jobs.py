"""A chart's hooks as real Jobs, on a real node."""

import pytest

from tests.charts.twins import write_chart
from tests.support.hosts.images import BUSYBOX
from tests.support.hosts.site import running_site

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

TEMPLATE = """
{{- define "pod" }}
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 1
      containers: [{name: main, image: IMAGE, command: [sh, -c, {{ quote . }}]}]
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {{- template "pod" (printf "echo %v > /version; exec sleep 1d" .Values.version) }}
{{- range $name, $event := dict "migrate" "pre-upgrade" "check" "test" }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: {{ $name }}, annotations: {helm.sh/hook: {{ $event }}}}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      {{- template "pod" (get $.Values $name | default "true") }}
{{- end }}
""".replace("IMAGE", BUSYBOX)


def test_a_failing_pre_upgrade_job_holds_the_revision_back(installed, tmp_path):
    with running_site(installed, tmp_path) as site:
        (node,) = site.nodes("one")
        site.muster(
            "cluster", "create", "edge", "--control-plane=one", *site.spec_option("edge"), *site.bundle()
        )
        chart = write_chart(site.files / "chart", TEMPLATE)

        def apply(*settings, status=0):
            flags = [f"--set-string={setting}" for setting in settings]
            return site.muster("apply", "web", "--chart", chart, "--wait-healthy", *flags, status=status)

        def running():
            fields = "{.items[*].metadata.uid} {.items[*].metadata.generation} {..restartCount}"
            objects = node.kubectl(
                "get", "deployments,pods", "-l", "!job-name", f"-ojsonpath={fields}"
            ).stdout
            return objects, node.kubectl("exec", "deployment/web", "--", "cat", "/version").stdout.strip()

        apply("version=1")
        before = running()
        assert before[1] == "1"
        assert not node.kubectl("get", "jobs", "-oname").stdout

        failure = apply("version=2", "migrate=echo no such $(echo column); exit 3", status=1)
        for part in "pre-upgrade hook failed", "Job default/migrate", "exited with 3", "no such column":
            assert part in failure
        assert running() == before

        apply("version=3", "check=echo status $((500 + 3)); false")
        assert node.kubectl("get", "job", "migrate", "-ojsonpath={.status.succeeded}").stdout == "1"
        assert "status 503" in site.muster("test", "web", status=1)
