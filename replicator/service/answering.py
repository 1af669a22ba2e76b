"""How a running service answers the outside."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from replicator.config import Config
from replicator.service.pipeline import Pipeline


@contextmanager
def answering(config: Config, pipeline: Pipeline, is_standby: Callable[[], bool], *, once: bool) -> Iterator[None]:
    from replicator.control import link
    from replicator.control.monitor import Monitor
    from replicator.control.verbs import verbs

    monitor = Monitor(config, pipeline, is_standby)
    with link.serving(config.thl.dir, verbs(monitor, once=once)):
        yield
