"""-gtid GTIDS: whether a transaction has one of them."""

from typer import BadParameter

from thl.errors import ReplicatorError
from thl.gtid import GtidSet
from thl.log import Log


class GtidSearch:
    """The value of -gtid. Here a MariaDB GTID stands for one transaction, and not for all up to it."""

    def __init__(self, text: str) -> None:
        try:
            self._set = GtidSet(text)
        except ReplicatorError as error:
            raise BadParameter(str(error), param_hint="-gtid") from None
        if not self._set:
            raise BadParameter("it is empty.", param_hint="-gtid")
        self._single = set("".join(text.split()).split(","))

    def __contains__(self, gtid: str) -> bool:
        origin, _, number = gtid.rpartition(":")
        if not origin:
            return bool(gtid) and gtid in self._single
        return any(low <= int(number) <= high for low, high in self._set.intervals.get(origin, ()))

    def may_be(self, log: Log, low: int, high: int) -> bool:
        """Positions tell which of MySQL's GTIDs lie between them. MariaDB's need not ascend."""
        if self._set.domains:
            return True
        with log.cursor(low) as start, log.cursor(high + 1) as end:
            between = GtidSet(end.position.gtids) - GtidSet(start.position.gtids)
        return not self._set <= self._set - between
