"""Starts the control socket and the HTTP API for a running service."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from replicator.config import Api
from replicator.control import socket
from replicator.control.monitor import Monitor
from replicator.control.reload import reload
from replicator.control.verbs import verbs
from replicator.service import Service
from thl.errors import ReplicatorError


@contextmanager
def answering(service: Service, once: bool) -> Iterator[None]:
    assert service.stages
    monitor = Monitor(service.stages, lambda: service.standby, service.awaits_start)
    answers: socket.Verbs = {**verbs(monitor, once=once), "reload": partial(reload, service)}
    with closing(_ApiServer(monitor)) as api:
        if not once:  # nobody could scrape a single run, and the server is slow to import
            api.move(service.config.api)
            service.move_api = api.move
        with socket.serving(service.config.thl.dir, answers):
            yield


class _ApiServer:
    """The HTTP server, under the settings that it was last given."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._serving = monitor, ExitStack()
        self._settings: Api | None = None
        self._certificate = b""

    def move(self, settings: Api | None) -> bool:
        """Restarts the server if its settings or its certificate are new, and says whether they are.

        The old server goes first, since the new one may want its port. If the new one fails, the old comes back.
        """
        certificate = settings.cert_file.read_bytes() if settings and settings.cert_file else b""
        if (settings, certificate) == (self._settings, self._certificate):
            return False
        self.close()
        try:
            self._serve(settings)
        except ReplicatorError:
            self._serve(self._settings)
            raise
        self._settings, self._certificate = settings, certificate
        return True

    def _serve(self, settings: Api | None) -> None:
        if settings:
            from replicator.control.http import server

            self._serving.enter_context(server.serving(settings, self._monitor))

    def close(self) -> None:
        self._serving.close()
