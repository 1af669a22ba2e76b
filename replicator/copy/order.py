"""The order in which foreign keys let tables be copied.

The binlog lacks the rows that a cascade changes, so the destination makes them again from the parent's changes. A
child's rows are therefore exact only once its parents are finished.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from replicator.rules.foreign_keys import ForeignKey
from thl.mysql.client.listing import Listed
from thl.mysql.sql import Name


class Group(NamedTuple):
    """Tables in order. With `whole`, each is one piece, and they share one view."""

    tables: list[Listed]
    whole: bool


def in_copy_order(tables: Sequence[Listed], keys: Sequence[ForeignKey], last: Collection[Name] = ()) -> list[Group]:
    """Parents first, and then small tables first. Tables on a cycle of foreign keys are copied together.

    So are the tables in `last` and their children, after all others.
    """
    last = reachable(last, ((key.parent, key.child) for key in keys))
    ending = [table for table in tables if table.name in last]
    listed = {table.name: table for table in tables if table.name not in last}
    keys = [key for key in keys if key.child in listed and key.parent in listed]
    leader = {name: name for name in listed}  # of each table's cycle
    while True:
        parents: dict[Name, set[Name]] = {name: set() for name in leader.values()}
        for key in keys:
            parents[leader[key.child]] |= {leader[key.parent]} - {leader[key.child]}
        sorter = TopologicalSorter(parents)
        try:
            sorter.prepare()
            break
        except CycleError as error:
            cycle = error.args[1]
            leader = {name: cycle[0] if its in cycle else its for name, its in leader.items()}
    members = defaultdict(list)
    for name, its in leader.items():
        members[its].append(listed[name])
    on_itself = {key.child for key in keys if key.child == key.parent and key.cascades}
    groups: list[Group] = []
    while ready := sorted(sorter.get_ready(), key=lambda name: (listed[name].rows, name)):
        for name in ready:
            whole = len(members[name]) > 1 or name in on_itself
            if whole or not groups or groups[-1].whole:
                groups.append(Group([], whole))
            groups[-1].tables.extend(members[name])
        sorter.done(*ready)
    return [*groups, Group(ending, whole=True)] if ending else groups


def reachable(names: Collection[Name], edges: Iterable[tuple[Name, Name]]) -> set[Name]:
    """These tables, and all that a path of edges leads to."""
    following = defaultdict(list)
    for start, end in edges:
        following[start].append(end)
    found, pending = set(names), list(names)
    while pending:
        new = set(following[pending.pop()]) - found
        found |= new
        pending += new
    return found
