"""A loopback TCP proxy whose links can be cut or stalled at a chosen byte."""

import random
import socket
import threading
from contextlib import suppress

from tests.support.readable import readable


class Proxy:
    """With `fail_within`, each link fails after a random number of bytes up to that, and some stall instead."""

    def __init__(self, to_port, *, fail_within=None, stall_share=0.0, seed=0):
        self.to_port, self.fail_within, self.stall_share = to_port, fail_within, stall_share
        self.silent = False  # every link stays open and carries nothing, as in a network partition
        self.cuts = self.stalls = 0
        self.hold_at, self.holding = None, False  # bytes that are held back, until this is changed
        self.stall_at = None  # bytes at which one link stalls for good
        self._links, self._stalled = set(), set()
        self._random = random.Random(seed)
        self._closed = threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def stall_open_links(self):
        """They stay open and carry nothing. New ones work."""
        self._stalled = set(self._links)

    def cut_open_links(self):
        """Stalled ones too. New ones work."""
        links, self._links = self._links, set()
        for client in links:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
        self._stalled = set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._links.add(client)
                budget = self._random.randrange(self.fail_within) if self.fail_within else None
                stalls = self._random.random() < self.stall_share
                threading.Thread(target=self._carry, args=(client, budget, stalls), daemon=True).start()

    def _carry(self, client, budget, stalls):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self.to_port)) as server:
            other = {client: server, server: client}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not self._closed.wait(0.05 if self.silent else 0):
                for end in readable(list(other), 0.1):
                    while client in self._stalled and not self._closed.wait(0.05):
                        pass
                    if self.silent:
                        break
                    if not (data := end.recv(1 << 16)):
                        return
                    if (mark := self.stall_at) and mark in data:
                        self.stall_at = None
                        self._closed.wait()
                    while (held := self.hold_at) and held in data and not self._closed.wait(0.01):
                        self.holding = True
                    if self.fail_within and budget is not None and (budget := budget - len(data)) < 0:
                        other[end].sendall(data[:budget])
                        self.cuts, self.stalls = self.cuts + (not stalls), self.stalls + stalls
                        self._closed.wait(None if stalls else 0)
                        return
                    other[end].sendall(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
