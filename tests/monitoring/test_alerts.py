import re
import subprocess
from pathlib import Path

import pytest
from prometheus_client import REGISTRY, generate_latest

from tests.support import debian
from tests.support.waiting import eventually

CASES = Path(__file__).with_name("alerts_test.yaml")
RULES = (Path(__file__).parents[2] / "monitoring" / "alerts.yaml").read_text()


@pytest.mark.real
def test_each_alert_fires_on_its_fault_alone():
    promtool = debian.program("prometheus", "promtool")
    promtool_run = subprocess.run([promtool, "test", "rules", CASES], capture_output=True, text=True)
    assert promtool_run.returncode == 0, promtool_run.stdout + promtool_run.stderr
    assert set(re.findall(r"alert: (\w+)", RULES)) == set(re.findall(r'alertname="(\w+)', CASES.read_text()))


async def test_a_hub_and_an_agent_have_the_metrics_that_the_alerts_read(member):
    served = set(re.findall(r"# TYPE (\w+)", generate_latest().decode()))
    assert set(re.findall(r"muster_\w+", RULES)) <= served
    await eventually(lambda: REGISTRY.get_sample_value("muster_clusters", {"available": "True"}) >= 1)
    labels = {"cluster": member.name}
    assert (
        0.9
        < await eventually(lambda: REGISTRY.get_sample_value("muster_certificate_life_ratio", labels))
        <= 1
    )
