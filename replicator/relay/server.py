"""Streams the log to other replicators. Each reads the files at its own pace, so none can hold up extraction."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

from aiohttp import web

from replicator import continuity
from replicator.batches import BatchReader
from replicator.extract.log_end import LogEnd
from replicator.relay import protocol
from replicator.relay.known_downstreams import KnownDownstreams
from replicator.schema import SchemaHistory
from replicator.stage import as_reportable
from thl.errors import ReplicatorError, RetryableError
from thl.log import Frame, Log

log = logging.getLogger(__name__)

MAX_DOWNSTREAMS: Final = 64
_PIECE_BYTES: Final = 1 << 16
_DEAF_AFTER_S: Final = 60  # for one piece
_PART_BYTES: Final = 16 << 10  # of a definition, so that each note is within its limit
_BEAT_S: Final = protocol.PULSE_S / 2


@dataclass
class RelayServer:
    """The upstream's end of the protocol."""

    thl: Log
    log_end: LogEnd
    history: SchemaHistory
    known: KnownDownstreams
    next_seqnos: dict[str, int]  # of each connected downstream, by its address
    is_standby: Callable[[], bool]
    is_extracting: Callable[[], bool]
    lag_s: Callable[[], float]

    def offer(self) -> protocol.Note:
        if self.is_standby():
            raise RetryableError("It is a standby, and only the leader serves the THL.")
        caught_up = self.log_end.caught_up and self.is_extracting()
        if not (identity := self.thl.identity()):
            raise RetryableError("Its THL has not begun yet.")
        low, high = self.thl.span()
        if high < low and not self.history.knows_source():  # which is told only here, and known before any event
            raise RetryableError("It is still reading its source's catalogue.")
        holds = {"log_id": identity[0], "low": low, "high": high, "caught_up": caught_up}
        source = {"folds_case": self.history.folds_case(), "source": self.log_end.source._asdict()}
        return {"version": protocol.VERSION, **holds, **source}

    def note_progress(self, request: web.Request) -> None:
        """What was sent may still be lost on its way, so a downstream says what it has stored."""
        if re.fullmatch("[0-9]{1,18}", seqno := request.headers.get(protocol.SEQNO_HEADER, "")):
            self.known.advance(_known_as(request), int(seqno))

    async def stream(self, request: web.Request, seqno: int, refusal: Callable[[], str]) -> web.StreamResponse:
        """Until the downstream leaves, or `refusal` gives a reason."""
        offer = self.offer()
        if not offer["low"] <= seqno <= offer["high"] + 1:
            return web.json_response({"error": f"Seqno {seqno} is not in its THL.", **offer}, status=404)
        if len(self.next_seqnos) >= MAX_DOWNSTREAMS:
            raise RetryableError(f"It has {MAX_DOWNSTREAMS} downstreams already. Follow one of those instead.")
        name = "{}:{}".format(*request.get_extra_info("peername", ("?", 0)))
        response = web.StreamResponse(headers={"Content-Type": "application/octet-stream"})
        version = protocol.payload_version(request.headers.get(protocol.PAYLOAD_HEADER, ""))
        messages, reader = self._messages(name, offer, seqno, version), ThreadPoolExecutor(1, f"Downstream {name}")
        self.next_seqnos[name] = seqno
        log.info("Downstream %s follows from seqno %d", name, seqno)
        try:
            with self.known.connected(_known_as(request), seqno), suppress(OSError, ReplicatorError):
                await response.prepare(request)
                checked_at = time.monotonic()
                while data := await _next_message(messages, reader, response):
                    await _send(response, data)
                    if time.monotonic() - checked_at > _BEAT_S:
                        if refusal() or self.is_standby():
                            break
                        checked_at = time.monotonic()
                        if protocol.NAME_HEADER not in request.headers:  # an older version, which reports nothing
                            self.known.advance(_known_as(request), self.next_seqnos[name])
        finally:
            log.info("Downstream %s has left, at seqno %d", name, self.next_seqnos[name])
            reader.submit(messages.close)
            reader.submit(self.next_seqnos.pop, name)
            reader.shutdown(wait=False)
            if request.transport and request.transport.get_write_buffer_size():
                request.transport.abort()  # closing would wait for a deaf peer to take the rest
        return response

    def _messages(self, name: str, offer: protocol.Note, seqno: int, payload_version: int) -> Generator[bytes]:
        """The offer, the source's stored code and foreign keys, the place before `seqno`, and all that follows."""
        try:
            with BatchReader(self.thl, continuity.checkpoint_at(self.thl, seqno - 1)) as feed:
                yield protocol.encode({**offer, "log_id": feed.reached.log_id})
                for code in self.history.stored_code_at(seqno - 1).codes:
                    yield from (protocol.encode({"stored_code": part}) for part in code.parts())
                for table, packed in self.history.definitions_at(seqno - 1).items():
                    for start in range(0, len(packed), _PART_BYTES):
                        yield protocol.encode({"definition": [*table, packed[start : start + _PART_BYTES].hex()]})
                before = [self.thl.last_fragment(seqno - 1)._replace(changes=())] if seqno > offer["low"] else []
                yield protocol.encode(Frame(feed.reached.position, before, feed.reached.position), payload_version)
                pulsed_at = 0.0
                while True:
                    version, lag_s = self.log_end.version, self.lag_s()
                    if batch := feed.read():
                        frame = Frame(batch.before.position, list(batch.events), batch.after.position)
                        yield protocol.encode(frame, payload_version)
                        self.next_seqnos[name] = batch.after.seqno + 1
                    elif time.monotonic() - pulsed_at >= _BEAT_S:
                        pulsed_at = time.monotonic()
                        yield protocol.encode({"lag": lag_s})
                    else:
                        self.log_end.wait(version, _BEAT_S)
        except Exception as error:
            yield protocol.encode({"error": str(as_reportable(error)), "retry": isinstance(error, RetryableError)})


def _known_as(request: web.Request) -> str:
    """The downstream's own name, or else its host's address."""
    name = request.headers.get(protocol.NAME_HEADER, "")
    return name if re.fullmatch("[!-~]{1,400}", name) else str(request.remote)


async def _next_message(messages: Generator[bytes], reader: ThreadPoolExecutor, response: web.StreamResponse) -> bytes:
    """Keeps the link alive while a large frame or a slow disk takes its time."""
    reading = asyncio.wrap_future(reader.submit(lambda: next(messages, b"")))
    while not (await asyncio.wait([reading], timeout=protocol.PULSE_S))[0]:
        await _send(response, protocol.encode({}))
    return reading.result()


async def _send(response: web.StreamResponse, data: bytes) -> None:
    for start in range(0, len(data), _PIECE_BYTES):
        async with asyncio.timeout(_DEAF_AFTER_S):
            await response.write(data[start : start + _PIECE_BYTES])
