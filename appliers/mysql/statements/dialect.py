"""What a source's sql_mode and collations are called on a target of another version or family."""

import logging
import re

import pymysql

from appliers.mysql.server import Connection, Server, query
from appliers.mysql.statements.text import mentions
from thl.charsets import collation_name
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.sql import sql_mode
from thl.tables import Family

log = logging.getLogger(__name__)

# A combination is logged along with its parts, and the rest of these change nothing that a statement stores.
_COMBINATIONS = frozenset({"ANSI", "TRADITIONAL", "DB2", "MAXDB", "MSSQL", "MYSQL323", "MYSQL40", "POSTGRESQL"})
_GONE_IN_MYSQL_8 = (_COMBINATIONS - {"ANSI", "TRADITIONAL"}) | {
    *("ORACLE", "NO_AUTO_CREATE_USER", "NO_FIELD_OPTIONS", "NO_KEY_OPTIONS", "NO_TABLE_OPTIONS")
}
_MARIADB_SEMANTICS = frozenset({"ORACLE", "EMPTY_STRING_IS_NULL", "SIMULTANEOUS_ASSIGNMENT"})
_TRUNCATE, _ROUND = "TIME_TRUNCATE_FRACTIONAL", "TIME_ROUND_FRACTIONAL"
# For CREATE ... SELECT NOW(), 5.7 logs a definition that its own sql_mode forbids.
_ZERO_DEFAULT = re.compile(rb"CREATE TABLE .* DEFAULT '0000-00-00", re.DOTALL)
_WIDE_UTF8 = "INTERPRET_UTF8_AS_UTF8MB4"
_UNICODE = re.compile(r"(utf8mb[34])_(?:\w+_)?(?:0900|uca1400)(?:_\w+?)??_(ai_ci|as_ci|ai_cs|as_cs)(?:_ks)?")
_UNKNOWN_COLLATION = (1115, 1253, 1273)


def target_sql_mode(statement: Statement, target: Server) -> str:
    modes = {mode for mode in sql_mode(statement) if mode and not mode.startswith("NOT_USED")}
    if _ZERO_DEFAULT.match(statement.sql) and not mentions(statement, "SELECT"):
        modes -= {"NO_ZERO_DATE", "NO_ZERO_IN_DATE", "TRADITIONAL"}
    before_8 = target.family == Family.MYSQL and target.version < (8,)
    if statement.family == Family.MARIADB and target.family == Family.MYSQL:
        _refuse(modes & _MARIADB_SEMANTICS)
        # The families differ in what they do by default with a fraction of a second that does not fit.
        fractions = set() if _ROUND in modes or before_8 else {_TRUNCATE}
        modes = (modes - _COMBINATIONS - {_ROUND, "IGNORE_BAD_TABLE_OPTIONS"}) | fractions
    elif statement.family == Family.MYSQL and target.family == Family.MARIADB:
        fractions = set() if _TRUNCATE in modes else {_ROUND}
        modes = (modes - _COMBINATIONS - {_TRUNCATE, "ORACLE"}) | fractions
    if _WIDE_UTF8 in modes and (target.family == Family.MARIADB or target.version < (9,)):
        _refuse({_WIDE_UTF8} if mentions(statement, "UTF8", "_UTF8") or b"utf8_" in statement.sql.lower() else set())
        modes.remove(_WIDE_UTF8)
    if before_8:
        _refuse(modes & {_TRUNCATE})
    elif target.family == Family.MYSQL:
        modes -= _GONE_IN_MYSQL_8
    return ",".join(sorted(modes))


def _refuse(modes: set[str]) -> None:
    if modes:
        raise ReplicatorError(
            f"The source ran a statement under sql_mode {', '.join(sorted(modes))}, which the target lacks. "
            "Make the same change on the target by hand, and skip this transaction."
        )


class Collations:
    """Gives each collation's own name where the target has it, and else the nearest that it has."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._nearest: dict[str, str | None] = {"binary": "binary"}

    def by_id(self, collation_id: int, family: Family) -> str:
        name = collation_name(collation_id, family)
        nearest = self.nearest(name) if name else None
        if nearest is None:
            raise ReplicatorError(
                f"The source ran a statement with collation {name or collation_id}, and the target has none like it. "
                "Make the same change on the target by hand, and skip this transaction."
            )
        return nearest

    def nearest(self, name: str) -> str | None:
        if name not in self._nearest:
            found = self._nearest[name] = next(filter(self._exists, [name, *_stand_ins(name)]), None)
            if found not in (name, None):
                log.warning("The target has no collation %s, so %s stands in for it.", name, found)
        return self._nearest[name]

    def _exists(self, name: str) -> bool:
        if not re.fullmatch(r"[a-z0-9]+_\w+", name, re.ASCII):
            return False
        try:
            query(self._connection, f"SELECT _{name.partition('_')[0]} X'' COLLATE {name} IS NULL")
        except pymysql.Error as error:
            if error.args[0] not in (*_UNKNOWN_COLLATION, 1064):
                raise
            return False
        return True


def _stand_ins(name: str) -> list[str]:
    if name in ("utf8mb4_0900_bin", "utf8mb4_nopad_bin"):
        return ["utf8mb4_0900_bin", "utf8mb4_nopad_bin", "utf8mb4_bin"]
    if unicode := _UNICODE.fullmatch(name):
        charset, strength = unicode.groups()
        older = ["unicode_520_nopad_ci", "unicode_520_ci"] if strength == "ai_ci" else ["nopad_bin", "bin"]
        return [f"{charset}_{rest}" for rest in (f"0900_{strength}", f"uca1400_nopad_{strength}", *older)]
    return [name.replace("_nopad", "")] if "_nopad" in name else []
