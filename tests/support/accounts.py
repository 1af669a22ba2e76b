"""Accounts that hold only what `replicator check` asks for."""

import re

PASSWORD = "pass word'1"


def unlogged(server, *statements):
    """Run statements that no target is to replay."""
    return server.sql("SET sql_log_bin = 0", *statements)


def new_account(server, user):
    """The config keys of an account without any privilege."""
    unlogged(server, f"CREATE USER {user}@'%' IDENTIFIED BY \"{PASSWORD}\"")
    return {"host": "127.0.0.1", "port": server.port, "user": user, "password": PASSWORD}


def statements_by_part(report):
    """The SQL in what `replicator check` printed, under "Source" and "Target"."""
    found, part = {"Source": [], "Target": []}, None
    for line in report.splitlines():
        if title := re.match(r"(?:-- )?(Source|Target) ", line):
            part = found[title[1]]
        elif re.match(r" *(GRANT|SET) ", line):
            part.append(line.strip())
    return found


def paste_fixes(report, source, target):
    statements = statements_by_part(report)
    unlogged(source, *statements["Source"])
    unlogged(target, *statements["Target"])
