"""What the logged-in account may do. Only SHOW GRANTS counts its active roles, so that is what is read."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Final

from thl.mysql.client.host_matching import takes_over_login
from thl.mysql.client.server import Connection, Server, query, query_text, quote
from thl.mysql.managed import is_providers_user
from thl.tables import Family

GRANT_OPTION: Final = "GRANT OPTION"
PUBLIC: Final = ("PUBLIC", "")  # the MariaDB role that every account has

_ALL: Final = "ALL PRIVILEGES"
_BUILT_IN: Final = {
    *((user, "localhost") for user in ("mysql.sys", "mysql.session", "mysql.infoschema", "mariadb.sys")),
    PUBLIC,
}
_NAME: Final = r"`(?>(?:[^`]|``)*)`"
_GRANT: Final = re.compile(rf"(GRANT|REVOKE) ((?:{_NAME}|[^`])+?) ON (\*|{_NAME})\.(\*|{_NAME}) (?:TO|FROM) ")
_OF_COLUMNS: Final = re.compile(rf"[A-Z]++ \((?>(?:{_NAME}|[^`)])*)\)")
_ON_TEST_SCHEMAS: Final = re.compile(r" ON `test(\\_%)?`\.\* TO ")
_LIKE_PART: Final = re.compile(r"\\.|.", re.DOTALL)


class Account:
    """The account that a connection is logged in as, from the name or address `client`, and its privileges.

    With MySQL's partial_revokes on, the schema in a grant is a plain name. Otherwise it is a LIKE pattern.
    """

    def __init__(self, current_user: str, grants: Iterable[str], *, partial_revokes: bool, client: str = "") -> None:
        user, _, host = current_user.rpartition("@")
        self.user, self.host, self.name = user, host, account_name(user, host)
        self._plain_names, self._client = partial_revokes, client
        self._global: set[str] = set()
        self._of_schema: defaultdict[str, set[str]] = defaultdict(set)
        self._of_table: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        self._revoked: defaultdict[str, set[str]] = defaultdict(set)
        for line in grants:
            if found := _GRANT.match(line):
                self._note(*found.groups(), may_grant=" WITH GRANT OPTION" in line[found.end() :])

    def _note(self, verb: str, listed: str, schema: str, table: str, *, may_grant: bool) -> None:
        privileges = {name.strip() for name in _OF_COLUMNS.sub("", listed).split(",")}
        privileges |= {GRANT_OPTION} if may_grant else set()
        if verb == "REVOKE":
            self._revoked[_unquoted(schema)] |= privileges
        elif schema == "*":
            self._global |= privileges
        elif table == "*":
            self._of_schema[_unquoted(schema)] |= privileges
        else:
            self._of_table[_unquoted(schema), _unquoted(table)] |= privileges

    def lacks(self, privileges: Iterable[str], schema: str | None = None, table: str = "") -> list[str]:
        """Those that it does not hold on that table, on all of that schema, or everywhere."""
        held = set(self._global)
        if schema is not None:
            held -= self._revoked.get(schema, set())
            held |= self._on_schema(schema) | self._of_table.get((schema, table), set())
        return [name for name in privileges if name not in held and (_ALL not in held or name == GRANT_OPTION)]

    def privileges(self) -> set[str]:
        """Those that it holds anywhere. ALL on a schema or a table is left out, being less than ALL on *.*."""
        partial = {name for held in (*self._of_schema.values(), *self._of_table.values()) for name in held}
        return (self._global | (partial - {_ALL})) - {"USAGE", ""}

    def _on_schema(self, schema: str) -> set[str]:
        """A server does not add up the patterns that match: it takes the most specific."""
        if self._plain_names:
            return self._of_schema.get(schema, set())
        matching = [pattern for pattern in self._of_schema if _like(pattern, schema)]
        best = max(matching, key=lambda pattern: (_as_name(pattern) == schema, len(pattern)), default=None)
        return set() if best is None else self._of_schema[best]

    def could_be_hidden_by(self, user: str, host: str) -> bool:
        """Whether the server would take our next login for that account."""
        return takes_over_login((user, host), (self.user, self.host), self._client)

    def grant(self, privileges: Iterable[str], schema: str | None = None, table: str = "") -> str:
        """The statement. `schema` is a pattern of the config, with * and ? as wildcards."""
        return (
            f"GRANT {', '.join(privileges)} ON {self._scope(schema)}.{quote(table) if table else '*'} TO {self.name};"
        )

    def _scope(self, schema: str | None) -> str:
        if schema is None or (self._plain_names and re.search(r"[*?]", schema)):
            return "*"
        if self._plain_names:
            return quote(schema)
        return quote(re.sub(r"[\\_%]", r"\\\g<0>", schema).replace("*", "%").replace("?", "_"))


def read_account(connection: Connection) -> Account:
    query(connection, "SET SESSION sql_quote_show_create = ON")
    grants = [line for (line,) in query_text(connection, "SHOW GRANTS")]
    [(user, connected)] = query_text(connection, "SELECT CURRENT_USER(), USER()")
    return Account(user, grants, partial_revokes=has_partial_revokes(connection), client=connected.rpartition("@")[2])


def account_name(user: str, host: str) -> str:
    return f"{quote(user)}@{quote(host)}"


def grantee(user: str, host: str) -> str:
    """An account's name, or a MariaDB role's, which has no host."""
    return account_name(user, host) if host else quote(user)


def has_partial_revokes(connection: Connection) -> bool:
    return query_text(connection, "SHOW GLOBAL VARIABLES LIKE 'partial_revokes'") == [("partial_revokes", "ON")]


def list_accounts(connection: Connection) -> list[tuple[str, str]]:
    """The user and host of each account and role, but the server's and a provider's. A MariaDB role has no host."""
    rows = query(connection, "SELECT CAST(user AS BINARY), CAST(host AS BINARY) FROM mysql.user")
    accounts = {(user.decode(), host.decode()) for user, host in rows} - _BUILT_IN
    return sorted(account for account in accounts if not is_providers_user(account[0]))


def is_installers(user: str, host: str) -> bool:
    """Whether installing a server makes that account. Each server has its own, so a target may go without."""
    return user in ("root", "") or (user, host) in (("mysql", "localhost"), ("debian-sys-maint", "localhost"))


def public_grants(connection: Connection, server: Server) -> list[str]:
    """What MariaDB has granted to every account, less its installer's grants on the `test` schemas."""
    if not server.is_mariadb or server.version < (10, 11):
        return []
    lines = [line for (line,) in query_text(connection, "SHOW GRANTS FOR PUBLIC")]
    return [line for line in lines if " TO PUBLIC" in line and not _ON_TEST_SCHEMAS.search(line)]


def accounts_obstacle(login: Account, target_family: Family, source_family: Family) -> str:
    """Why no account at all can be copied to a target, or "" if they can."""
    if target_family != source_family:
        return "MySQL and MariaDB define accounts differently"
    if lacking := login.lacks(["CREATE USER", GRANT_OPTION]) + login.lacks(["SELECT"], "mysql", "user"):
        return f"the replicator's account on the target lacks {', '.join(lacking)} on *.*"
    return ""


def _unquoted(name: str) -> str:
    return name[1:-1].replace("``", "`")


def _as_name(pattern: str) -> str:
    return "".join(part[-1] for part in _LIKE_PART.findall(pattern))


def _like(pattern: str, name: str) -> bool:
    ends = {0}  # the lengths of the name's beginnings that the pattern so far matches
    for part in _LIKE_PART.findall(pattern):
        if part == "%":
            ends = set(range(min(ends), len(name) + 1)) if ends else ends
        else:
            ends = {end + 1 for end in ends if end < len(name) and (part == "_" or part[-1] == name[end])}
    return len(name) in ends
