"""What the controllers in the test's process are doing, by their metrics."""

from muster.runtime import metrics
from tests.support.waiting import eventually


def reconciles(controller):
    return sum(
        sample.value
        for sample in metrics.RECONCILES.collect()[0].samples
        if sample.name.endswith("_total") and sample.labels["controller"] == controller
    )


async def wait_until_idle(controller_class):
    """Waits until the controller in this process has no reconcile running or queued."""

    def gauge(metric):
        (collected,) = metric.collect()
        (value,) = [
            sample.value
            for sample in collected.samples
            if sample.labels["controller"] == controller_class.name
        ]
        return value

    await eventually(lambda: gauge(metrics.LONGEST_RECONCILE) == gauge(metrics.QUEUE_DEPTH) == 0)
