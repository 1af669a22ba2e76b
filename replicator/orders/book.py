"""The orders of one service, in memory and in `orders.json` in its THL directory."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Final

from replicator.orders.order import Order, dumps, loads
from thl.log.disk import explained, write_file

_NO_ORDER: Final = Order()


class OrderBook:
    """Each stage's present order, by its key. A change takes effect at once, and `save` makes it durable.

    So a full disk cannot keep an operator from stopping a target. Any thread may call any method.
    """

    def __init__(self, directory: Path) -> None:
        self._path = directory / "orders.json"
        self._lock, self._saving = threading.Lock(), threading.Lock()
        self._orders: dict[str, Order] = {}  # replaced and never changed, so that readers need no lock
        self._adopted: set[str] = set()
        with explained("read", self._path), suppress(FileNotFoundError):
            self._orders = loads(self._path.read_bytes(), str(self._path))
        self._saved = self._orders

    def __getitem__(self, key: str) -> Order:
        return self._orders.get(key, _NO_ORDER)

    def select(self, *keys: str) -> dict[str, Order]:
        return {key: order for key, order in self._orders.items() if key in keys}

    def change(self, key: str, change: Callable[[Order], Order]) -> None:
        """The result counts as later than the order before it, even if that was given by a clock that is ahead."""
        with self._lock:
            old = self[key]
            if (new := change(old)) != old:
                changed_at = max(time.time(), old.changed_at + 0.001)
                self._orders = {**self._orders, key: replace(new, changed_at=changed_at)}

    def adopt(self, copies: Mapping[str, Order]) -> None:
        """Takes over each of these orders that was changed later than ours, by another leader."""
        with self._lock:
            if newer := {key: order for key, order in copies.items() if order.changed_at > self[key].changed_at}:
                self._orders = {**self._orders, **newer}
                self._adopted |= newer.keys()

    def take_adopted(self) -> set[str]:
        """The keys of the orders that were adopted since the last call."""
        with self._lock:
            adopted, self._adopted = self._adopted, set()
        return adopted

    def save(self) -> None:
        with self._saving:
            if (orders := self._orders) is not self._saved:
                write_file(self._path, dumps(orders).encode() + b"\n")
                self._saved = orders
