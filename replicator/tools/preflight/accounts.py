"""Whether a target that replicates accounts has the source's, or will get them."""

from collections.abc import Iterator

from replicator.tools.preflight.backlog import ACCOUNTS, Backlog
from replicator.tools.preflight.findings import Finding, Level, ok, problem, warning
from replicator.tools.preflight.instance import ACTIVE_PLUGINS, Instance
from thl.errors import some
from thl.mysql.client.grants import Account, account_name, accounts_obstacle, is_installers, public_grants
from thl.mysql.client.server import quote

_KEEP_APART = 'Create them there, or add ignore = ["mysql"] to the target.'
_TAKES_OVER = "they would take the place of the replicator's own login"


def check_accounts(source: Instance, target: Instance, backlog: Backlog) -> Iterator[Finding]:
    login = target.account
    missing = sorted((source.accounts or set()) - (target.accounts or set()) - {(login.user, login.host)})
    if backlog.is_snapshot:
        yield from _copying(source, target, missing) if missing else ()
        yield from _public(source, target)
    elif missing and target.accounts is not None and not backlog.changes(ACCOUNTS):
        yield warning(f"It lacks the accounts {_names(missing)}, so a GRANT to one would stop it. {_KEEP_APART}")


def _copying(source: Instance, target: Instance, missing: list[tuple[str, str]]) -> Iterator[Finding]:
    login = target.account
    plugins = {(user, host): name for user, host, name in source.rows("SELECT user, host, plugin FROM mysql.user")}
    loaded = {"", *(name for (name,) in target.rows(ACTIVE_PLUGINS))}
    known = {"ALL PRIVILEGES", *target.known_privileges()} - {"PROXY"}

    def obstacle(user: str, host: str) -> str:
        if login.could_be_hidden_by(user, host):
            return _TAKES_OVER
        if general := accounts_obstacle(login, target.server.family, source.server.family):
            return general
        if (plugin := plugins.get((user, host), "")) not in loaded:
            return f"the target has not loaded the plug-in {plugin}"
        name = account_name(user, host) if host or not source.server.is_mariadb else quote(user)
        grants = [line for (line,) in source.rows(f"SHOW GRANTS FOR {name}")]
        if any(line.startswith("REVOKE ") for line in grants) and not target.is_on("partial_revokes"):
            return "they need partial_revokes = ON"
        held = Account(f"{user}@{host}", grants, partial_revokes=False).privileges()
        lacking = login.lacks(held & known)
        return f"the replicator's account cannot pass on what it lacks: {some(lacking)}" if lacking else ""

    by_obstacle: dict[str, list[tuple[str, str]]] = {}
    for account in missing:
        by_obstacle.setdefault(obstacle(*account), []).append(account)
    if copied := by_obstacle.pop("", None):
        yield ok(f"The snapshot gives it the accounts {_names(copied)}.")
    for reason, accounts in by_obstacle.items():
        goes_on = reason == _TAKES_OVER or all(is_installers(*account) for account in accounts)
        level = Level.WARNING if goes_on else Level.PROBLEM
        yield Finding(level, f"The snapshot cannot give it the accounts {_names(accounts)}: {reason}. {_KEEP_APART}")


def _public(source: Instance, target: Instance) -> Iterator[Finding]:
    ours, theirs = (set(public_grants(each.connection, each.server)) for each in (source, target))
    obstacle = accounts_obstacle(target.account, target.server.family, source.server.family)
    if ours - theirs and obstacle:
        yield problem(f"The snapshot cannot give it the source's grants to PUBLIC: {obstacle}. {_KEEP_APART}")


def _names(accounts: list[tuple[str, str]]) -> str:
    return some(account_name(*account) for account in accounts)
