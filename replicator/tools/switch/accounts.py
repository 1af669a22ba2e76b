"""Whether the application's accounts work on the target, and whether read_only stops them on the source."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Final

from replicator.tools.preflight.findings import Finding, ok, problem, warning
from replicator.tools.preflight.instance import ACTIVE_PLUGINS
from replicator.tools.switch.pair import Pair
from replicator.tools.switch.site import Site
from thl.errors import some
from thl.mysql.client.grants import grantee
from thl.mysql.client.server import quote

Account = tuple[str, str]
Grant = tuple[Account, str, str]  # to whom, on what, and which privilege

_UNLOGGED: Final = "SET sql_log_bin = 0; "  # or the way back would replay it on the source
_OVERRIDING: Final = ("SUPER", "CONNECTION_ADMIN", "READ_ONLY ADMIN")
_LISTINGS: Final = {
    "user_privileges": "'', '', ''",
    "schema_privileges": "table_schema, '', ''",
    "table_privileges": "table_schema, table_name, ''",
    "column_privileges": "table_schema, table_name, column_name",
}


def check_accounts(pair: Pair) -> Iterator[Finding]:
    source, target = pair.source, pair.target
    ours = {(site.account.user, site.account.host) for site in (source, target)}
    wanted, present = (source.accounts or set()) - ours, target.accounts or set()
    findings = []
    if missing := sorted(wanted - present):
        creations = (
            f"CREATE USER {grantee(user, host)} IDENTIFIED BY 'its password';"
            if host
            else f"CREATE ROLE {quote(user)};"
            for user, host in missing
        )
        findings.append(problem(f"{target.address} lacks {_names(missing)}.", *(_UNLOGGED + sql for sql in creations)))
    known = target.known_privileges() - {"USAGE"}
    lacking: defaultdict[tuple[Account, str], list[str]] = defaultdict(list)
    held = _grants(pair, target)
    for account, scope, privilege in sorted(_grants(pair, source) - held):
        plain = privilege.partition(" (")[0]
        if account in wanted and (plain in known or not scope) and (account, "*.*", plain) not in held:
            lacking[account, scope].append(privilege)
    if lacking:
        grants = (
            f"{_UNLOGGED}GRANT {', '.join(privileges)}{scope and f' ON {scope}'} TO {grantee(*account)};"
            for (account, scope), privileges in lacking.items()
        )
        names = _names([account for account, _ in lacking])
        findings.append(problem(f"On {target.address}, grants are missing for {names}.", *grants))
    unloaded = target.rows(
        f"SELECT user, host FROM mysql.user WHERE plugin > '' AND BINARY plugin NOT IN ({ACTIVE_PLUGINS})"
    )
    if locked_out := sorted(wanted.intersection(unloaded)):
        fixes = (
            f"{_UNLOGGED}ALTER USER {grantee(*each)} IDENTIFIED WITH caching_sha2_password BY 'its password';"
            for each in locked_out
        )
        findings.append(problem(f"{target.address} has not loaded the login plug-in of {_names(locked_out)}.", *fixes))
    yield from findings or [ok(f"{target.address} has the source's accounts and their grants.")]


def check_sessions(pair: Pair) -> Iterator[Finding]:
    source = pair.source
    sessions = source.rows("SELECT id, user, db FROM information_schema.processlist WHERE command NOT LIKE 'Binlog%'")
    appliers = set(map(source.applier_of, source.peers))
    ours = {source.account.user, *(user for number, user, _ in sessions if number in appliers)}
    privileged = {user for (user, _), scope, privilege in _grants(pair, source) if privilege in _OVERRIDING} - ours
    connected = [(user, schema) for _, user, schema in sessions if user in privileged]
    if working := {user for user, schema in connected if schema in pair.schemas}:
        privilege = "READ_ONLY ADMIN" if source.server.is_mariadb else "SUPER and CONNECTION_ADMIN"
        yield problem(
            f"read_only would not stop {some(working)}, now connected to a replicated schema on {source.address}. "
            f"End those sessions, or revoke {privilege}."
        )
    elif connected:
        yield warning(
            f"read_only would not stop {some({user for user, _ in connected})}, now connected to {source.address}."
        )
    else:
        yield ok(f"read_only stops every other account that is connected to {source.address}.")


def _grants(pair: Pair, site: Site) -> set[Grant]:
    """Those on the whole server and on replicated schemas. A role has no scope."""
    grants: set[Grant] = set()
    for listing, place in _LISTINGS.items():
        select = f"SELECT grantee, privilege_type, {place} FROM information_schema.{listing}"
        for holder, privilege, schema, table, column in site.rows(select):
            user, _, host = holder[1:-1].rpartition("'@'")
            if not schema or "%" in schema or schema.replace("\\", "") in pair.schemas:
                scope = ".".join(quote(part) if part else "*" for part in (schema, table))
                grants.add(((user, host), scope, f"{privilege} ({quote(column)})" if column else privilege))
    routines = "SELECT user, host, routine_type, db, routine_name FROM mysql.procs_priv"
    for user, host, kind, schema, name in site.rows(f"{routines} WHERE FIND_IN_SET('Execute', proc_priv)"):
        if schema in pair.schemas:
            grants.add(((user, host), f"{kind} {quote(schema, name.lower())}", "EXECUTE"))
    if site.server.is_mariadb or site.server.is_mysql(8):
        roles = (
            "user, host, role, '' FROM mysql.roles_mapping"
            if site.server.is_mariadb
            else "to_user, to_host, from_user, from_host FROM mysql.role_edges"
        )
        grants |= {
            ((user, host), "", grantee(role, role_host)) for user, host, role, role_host in site.rows(f"SELECT {roles}")
        }
    return grants


def _names(accounts: list[Account]) -> str:
    return some(grantee(*account) for account in accounts)
