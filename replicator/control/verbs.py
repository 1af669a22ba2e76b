"""Everything that can be asked over the control socket. Arguments and results are plain JSON."""

from replicator.control import copies, status
from replicator.control.commands import Commands
from replicator.control.monitor import Monitor, most_failed
from replicator.control.socket import Verbs
from thl.position import Position


def verbs(monitor: Monitor, *, once: bool) -> Verbs:
    commands = Commands(monitor, once=once)

    def progress(target: str | None = None) -> dict[str, object]:
        """Cheap enough to poll."""
        stages = monitor.chosen(target)
        state = monitor.state(stages)  # first, since a stage has its error before it has that state
        failed = most_failed(stages)
        return {"state": state, "applied": monitor.applied(target), "error": str(failed.error or "") if failed else ""}

    def hold(target: str, token: str, position: tuple[str, int] | None) -> None:
        [stage] = monitor.target_stages(target)
        stage.holds.set(token, Position(*position) if position else None)

    return {
        "progress": progress,
        "hold": hold,
        "status": lambda target=None: status.summary(monitor, target, details=True),
        "tasks": lambda target=None: status.tasks(monitor, target, details=True),
        "stores": lambda: status.stores(monitor),
        "clients": lambda: dict(monitor.stages.downstreams),
        "downstreams": monitor.stages.known_downstreams.listing,
        "forget": monitor.stages.known_downstreams.forget,
        "source-position": commands.source_position,
        "online": commands.online,
        "offline": commands.offline,
        "offline-deferred": commands.offline_deferred,
        "copy": commands.copy,
        "copies": lambda target: copies.report(*monitor.target_stages(target)),
        "heartbeat": commands.heartbeat,
        "flush": commands.flush,
        "position": commands.position,
        "rewind": commands.rewind,
        "reset": commands.reset,
    }
