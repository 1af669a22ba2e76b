"""Tables whose rows plain SQL cannot replay exactly."""

from appliers.mysql.catalogue import TargetTable
from thl.errors import ReplicatorError

_GUARD = 'put their bodies inside "IF @thl_rows IS NULL THEN ... END IF" and set guarded_triggers = true'


def refuse_inexact(target: TargetTable, *, guarded_triggers: bool) -> None:
    if target.system_versioned:
        raise ReplicatorError(
            f'{target} is system-versioned, and mode "sql" would give its history the target\'s clock. '
            'Use mode = "binlog", or leave the table out with the target\'s `ignore`.'
        )
    if target.has_triggers and not guarded_triggers:
        raise ReplicatorError(
            f'{target} has triggers on the target, which mode "sql" would fire a second time. '
            f"Drop them there, or {_GUARD}."
        )
