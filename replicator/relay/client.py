"""One request to the replicator that we follow."""

import http.client
import json
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple, Self
from urllib.parse import urlsplit

from replicator.config import ThlSource
from replicator.config.access import read_token
from replicator.extract.baseline import Baseline
from replicator.relay import protocol
from thl.errors import ReplicatorError, RetryableError
from thl.log import Frame, payload
from thl.mysql.client.tls import tls_context

DEAD_AFTER_S: Final = 10
START_OVER: Final = "load the targets afresh from the upstream's, and run `trepctl reset -thl`"
_PIECE_BYTES: Final = 1 << 16


class Offer(NamedTuple):
    """What the upstream's log holds."""

    log_id: str
    low: int
    high: int
    caught_up: bool
    folds_case: bool | None  # whether its source ignores the letter case of names; None if it does not say
    source: dict | None  # type: ignore[type-arg]  # its `SourceFacts`; None if it does not say


class Upstream:
    """A connection to the upstream, for one request. `pulse` is called in long reads, and may raise to end one."""

    def __init__(self, source: ThlSource, pulse: Callable[[], None] = lambda: None) -> None:
        self._source, self._pulse, self._url = source, pulse, urlsplit(source.url)
        self._response: http.client.HTTPResponse | None = None
        self._connection = http.client.HTTPConnection(self._url.netloc, timeout=DEAD_AFTER_S)
        if self._url.scheme == "https":
            tls = tls_context("verify", source.ca_file)
            self._connection = http.client.HTTPSConnection(self._url.netloc, timeout=DEAD_AFTER_S, context=tls)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._response:
            self._response.close()
        self._connection.close()

    def offer(self) -> Offer:
        return self._as_offer(self._note(self._get("/thl")))

    def report(self, name: str, next_seqno: int) -> None:
        """Tells the upstream that it need not keep what lies before that seqno for us."""
        self._get("/thl", {protocol.NAME_HEADER: name, protocol.SEQNO_HEADER: str(next_seqno)})

    def follow(self, name: str, seqno: int) -> Offer:
        """If the offer includes that seqno, `read` then gives the place before it, and all from there on."""
        response = self._get(
            f"/thl/{seqno}", {protocol.NAME_HEADER: name, protocol.PAYLOAD_HEADER: str(payload.VERSION)}
        )
        return self._as_offer(self.read() if response.status == 200 else self._note(response))

    def require(self, offer: Offer, log_id: str, seqno: int) -> None:
        """Raises unless the upstream has that log, from that seqno on."""
        url = self._source.url
        if offer.log_id != log_id:
            raise ReplicatorError(
                f"The history of {url} has diverged from ours: it has log {offer.log_id}, and we need log "
                f"{log_id}. Point source.url at the right upstream; or {START_OVER}."
            )
        if seqno < offer.low:
            raise ReplicatorError(
                f"The upstream {url} has purged seqno {seqno}, which we need: its THL starts at {offer.low}. "
                f"Restore its older files, or follow a replicator that has them; or {START_OVER}."
            )
        if seqno > offer.high + 1:
            behind = f"We have seqno {seqno - 1}, and the upstream {url} has only {offer.high}"
            if not offer.caught_up:
                raise RetryableError(f"{behind}. Waiting for it to catch up.")
            raise ReplicatorError(
                f"{behind}, which is all that its source has: the histories have diverged. "
                f"Point source.url at the right upstream; or {START_OVER}."
            )

    def baseline(self) -> Baseline | None:
        """None unless the upstream's log began at its source's current position."""
        response = self._get("/thl/baseline")
        if response.status != 200:
            return None
        try:
            with self._explained():
                return Baseline.from_dict(json.load(response))
        except (ValueError, KeyError, TypeError, RecursionError):
            raise RetryableError(protocol.DAMAGED) from None

    def read(self) -> Frame | protocol.Note:
        message = protocol.decode(self._exactly)
        if isinstance(message, dict) and "error" in message:
            kind = RetryableError if message.get("retry") else ReplicatorError
            raise kind(f"The upstream {self._source.url} cannot read its own THL: {message['error']}")
        return message

    def _get(self, path: str, headers: dict[str, str] | None = None) -> http.client.HTTPResponse:
        url, token_file = self._source.url, self._source.token_file
        headers = {"Authorization": f"Bearer {read_token(token_file)}", **(headers or {})}
        with self._explained():
            self._connection.request("GET", self._url.path + path, headers=headers)
            response = self._response = self._connection.getresponse()
        if response.status in (200, 404):
            return response
        said = self._note(response).get("error", f"HTTP status {response.status}.")
        if response.status == 401:
            raise ReplicatorError(f"The upstream {url} refuses the token in {token_file}. It says: {said}")
        if response.status in (429, 502, 503, 504):
            raise RetryableError(f"The upstream {url} is not ready: {said}")
        raise ReplicatorError(f"The upstream {url} answers: {said} Check source.url, and that service's log.")

    def _note(self, response: http.client.HTTPResponse) -> protocol.Note:
        with self._explained():
            body = response.read(_PIECE_BYTES)
            if response.length and len(body) < _PIECE_BYTES:
                raise http.client.IncompleteRead(body)
        try:
            note = json.loads(body)
        except (ValueError, RecursionError):
            return {}
        return note if isinstance(note, dict) else {}

    def _as_offer(self, note: Frame | protocol.Note) -> Offer:
        fields = note if isinstance(note, dict) else {}
        if "log_id" in fields and fields.get("version") != protocol.VERSION:
            raise ReplicatorError(f"{self._source.url} streams another version of the THL. Upgrade the older service.")
        if any(not isinstance(fields.get(name), kind) for name, kind in Offer.__annotations__.items()):
            raise ReplicatorError(f"{self._source.url} is not a replicator's API. Set source.url to its api.listen.")
        return Offer._make(fields.get(name) for name in Offer._fields)

    def _exactly(self, count: int) -> bytes:
        assert self._response
        pieces = []
        with self._explained():
            while count:
                if not (piece := self._response.read1(min(count, _PIECE_BYTES))):
                    raise http.client.IncompleteRead(b"")
                pieces.append(piece)
                count -= len(piece)
                self._pulse()
        return b"".join(pieces)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        url = self._source.url
        try:
            yield
        except ssl.SSLCertVerificationError as error:
            raise ReplicatorError(
                f"The certificate of {url} is not trusted ({error.verify_message.rstrip('.')}). "
                "source.ca_file must hold the CA that signed it, and the url's host must be a name that it lists."
            ) from None
        except (OSError, http.client.HTTPException) as error:
            cause = error.strerror or str(error) if isinstance(error, OSError) else "the answer was cut short"
            if self._response:
                raise RetryableError(f"Lost the upstream {url}: {cause}.") from None
            raise RetryableError(
                f"Cannot reach the upstream {url}: {cause}. Check that it is up, and that the url starts with "
                "https:// if, and only if, it has api.cert_file."
            ) from None
