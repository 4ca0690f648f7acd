import re

from prometheus_client import Counter
from prometheus_client.metrics import MetricWrapperBase

from muster.runtime import metrics
from tests.docs.pages import ROOT


def test_the_monitoring_page_lists_exactly_the_metrics_that_exist():
    exported = {
        family.name + ("_total" if isinstance(metric, Counter) else "")
        for metric in vars(metrics).values()
        if isinstance(metric, MetricWrapperBase)
        for family in metric.describe()
    }
    page = (ROOT / "docs/guides/monitoring.md").read_text("utf-8")
    assert set(re.findall(r"^\| `(muster_\w+)`", page, re.MULTILINE)) == exported
