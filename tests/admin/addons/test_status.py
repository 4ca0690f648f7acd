import pytest

from muster.admin.addons.status import has_failed
from muster.api.addon import HOOK_COMPLETED, HOOK_FAILED, AddOnSpec, AddOnStatus, ManagedClusterAddOn
from muster.api.conditions import condition
from muster.api.meta import ObjectMeta
from muster.api.reasons import addon as reasons
from muster.api.times import timestamp


@pytest.mark.parametrize("failed", [True, False])
def test_a_removal_has_failed_by_its_condition_and_not_by_its_message(failed):
    conditions = [
        condition(HOOK_COMPLETED, False, reasons.HOOKS_NOT_COMPLETED, "The hook Job bye has failed")
    ]
    conditions += [condition(HOOK_FAILED, True, reasons.HOOK_RUN_FAILED, "")] if failed else []
    addon = ManagedClusterAddOn(
        ObjectMeta(deletion_timestamp=timestamp()), AddOnSpec(), AddOnStatus(conditions)
    )
    assert has_failed(addon) is failed
