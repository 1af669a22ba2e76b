"""What a batch needs before it is applied, where other services write to the target or read from it."""

from collections.abc import Callable, Generator, Iterator

from appliers.interface import Batch
from appliers.mysql.echoes import Echoes
from appliers.mysql.execute.writer import BEGIN, Writer
from appliers.mysql.topology import Topology
from thl.mysql.peers import Link, Peer


def guarded_parts(
    writer: Writer, topology: Topology, echoes: Echoes, batch: Batch, peers: Callable[[], list[Peer]]
) -> Iterator[Batch]:
    """The batch, cut wherever something must be done between two changes. Apply each part before taking the next."""
    if batch.events and not batch.events[0].fragno:
        topology.claim_paths(batch, lambda: writer.pass_over(_empty_before(batch)), peers)
    writer.conflicts.source = batch.after.position.server
    for period in _cut_where_loop_ends(writer, topology.link, batch):
        for part in _cut_at_probes(writer, echoes, period):
            yield from _cut_at_blind_writes(writer, part)


def _cut_where_loop_ends(writer: Writer, link: Link, batch: Batch) -> Iterator[Batch]:
    """Changes from before the other direction was retired are still compared."""
    if link.loop and (end := link.loop_ends_at) is not None and batch.events and end <= batch.events[-1].seqno:
        batch = yield from _before(end, batch)
        writer.finish_in_flight()
        link.loop = ""
    yield batch


def _cut_at_blind_writes(writer: Writer, batch: Batch) -> Iterator[Batch]:
    blind_writes = writer.conflicts.blind_writes
    while writer.conflicts.possible and (suspect := blind_writes.first_suspect(batch.events)):
        writer.finish_in_flight()
        if blind_writes.are_harmless():
            break
        batch = yield from _before(suspect.seqno, batch)
        writer.finish_in_flight()
        blind_writes.clear(suspect)
    yield batch


def _cut_at_probes(writer: Writer, echoes: Echoes, batch: Batch) -> Iterator[Batch]:
    """A probe is answered after every change that came before it, and before any that follows.

    The reply commits before the checkpoint passes the probe, so a crash can only repeat it.
    """
    while echoes.probes and batch.events and echoes.probes[0][0] <= batch.events[-1].seqno:
        batch = yield from _before(echoes.probes[0][0], batch)
        last = next((event for event in batch.events if event.changes), batch.events[-1]).seqno
        due = []
        while echoes.probes and echoes.probes[0][0] <= last:
            due.append(echoes.probes.popleft())
        _answer(writer, due, _empty_before(batch))
    yield batch


def _before(seqno: int, batch: Batch) -> Generator[Batch, None, Batch]:
    """Yields the part before that seqno, if there is one, and returns the rest."""
    if earlier := sum(event.seqno < seqno for event in batch.events):
        part, batch = batch.split(earlier)
        yield part
    return batch


def _answer(writer: Writer, probes: list[tuple[int, bytes]], place: Batch) -> None:
    writer.finish_in_flight()
    writer.conflicts.create_tables()
    writer.run([BEGIN, writer.checkpoint_step(place)])
    writer.conflicts.answer(probes)
    writer.commit(place.after)


def _empty_before(batch: Batch) -> Batch:
    return Batch(batch.before, [], batch.before)
