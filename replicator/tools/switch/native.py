"""How to make the old source a native replica of the new one, in the place of our services."""

from collections.abc import Iterator
from typing import NamedTuple

from replicator.tools.switch.site import Site


class Place(NamedTuple):
    """The end of a server's binlog."""

    file: str
    offset: int
    gtids: str


def place_of(site: Site) -> Place | None:
    if not site.is_on("log_bin"):
        return None
    [(file, offset, *rest)] = site.rows(site.server.show_binlog_status)
    gtids = site.rows("SELECT BINLOG_GTID_POS(%s, %s)", file, offset)[0][0] if site.server.is_mariadb else rest[-1]
    return Place(file, offset, "".join((gtids or "").split()))


def instructions(old: Site, new: Site, place: Place | None, service: str, way_back: str | None) -> Iterator[str]:
    """Lines for the operator. With a way back the position moves on, so they say where to read it."""
    if not place or old.server.family is not new.server.family:
        reason = "the other has no binlog" if not place else "they are of different families"
        yield f"{old.address} cannot be a native replica of {new.address}: {reason}."
        return
    yield f"To make {old.address} a native replica of {new.address}, in the place of the replicator:"
    if old.server.version[:2] < new.server.version[:2]:
        yield f"  - Upgrade {old.address} first. A replica may not be older than its source."
    yield f"  - Stop service {service} for good."
    if way_back:
        yield f"  - In service {way_back}, run `trepctl offline` and then `trepctl position`. Stop it for good too."
        yield "    Use that file and offset, and its GTIDs, below. Those shown are of the moment of the switch."
    yield f"  - On {old.address}, with a replication account of {new.address}:"
    yield from (f"        {line}" for line in _statements(old, new, place))
    if place.gtids:
        yield f"    The GTIDs up to that position are {place.gtids}."


def _statements(old: Site, new: Site, place: Place) -> Iterator[str]:
    renamed, login = old.server.is_mysql(8, 0, 23), new.login.resolved()
    source, change = ("SOURCE", "CHANGE REPLICATION SOURCE TO") if renamed else ("MASTER", "CHANGE MASTER TO")
    if old.server.is_mariadb:
        yield r"SET GLOBAL replicate_wild_ignore_table = 'tungsten\_%.%';"
    else:
        yield r"CHANGE REPLICATION FILTER REPLICATE_WILD_IGNORE_TABLE = ('tungsten\_%.%');"
    host = new.server.hostname if login.socket else login.host
    settings = {
        "HOST": f"'{host}'",
        "PORT": new.settings["port"] if login.socket else login.port,
        "USER": "'ACCOUNT'",
        "PASSWORD": "'PASSWORD'",
        "LOG_FILE": f"'{place.file}'",
        "LOG_POS": place.offset,
    }
    by_file = "MASTER_USE_GTID = no" if old.server.is_mariadb else f"{source}_AUTO_POSITION = 0"
    yield f"{change} {', '.join(f'{source}_{key} = {value}' for key, value in settings.items())}, {by_file};"
    yield f"START {'REPLICA' if renamed else 'SLAVE'};"
