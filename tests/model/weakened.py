"""Takes one safeguard out of the hub or the agents of this process, to show that the model test notices."""

from unittest.mock import AsyncMock, patch

from muster.agent.work.data import DataFinder
from muster.hub.releases import work_writer
from muster.releases.rollback import LastGood


def no_data_check():
    """An agent then deletes a claim like any other object."""
    return patch.object(DataFinder, "find", AsyncMock(return_value=""))


def one_last_good_for_all():
    """Every cluster then falls back to the newest revision that succeeded anywhere."""

    def fallback(self, _stamps):
        earlier = [x for x in self._by_number.values() if x.succeeded and x is not self._head]
        return earlier[-1] if earlier else None

    return patch.object(LastGood, "fallback", fallback)


def no_retention():
    """Dropped objects then go as soon as a revision is sent."""
    return patch.object(work_writer, "to_retain", lambda *_: {})


SAFEGUARDS = {"data-check": no_data_check, "last-good": one_last_good_for_all, "retention": no_retention}
