"""Finds the applier for a target's `type`. Each is imported only when a target uses it."""

from importlib import import_module

from appliers.interface import Applier
from thl.errors import ConfigError

ENTRY_POINT_GROUP = "thl_replicator.appliers"

_BUILT_IN = {
    "mysql": ("appliers.mysql.applier", "MySQLApplier"),
    "stdout": ("appliers.stdout", "StdoutApplier"),
    "kafka": ("appliers.kafka.applier", "KafkaApplier"),
}


def applier_type(name: str) -> type[Applier]:
    found = _built_in(name.lower()) if name.lower() in _BUILT_IN else _plug_in(name)
    if not (isinstance(found, type) and issubclass(found, Applier)):
        raise ConfigError(f'The plug-in for type = "{name}" is not a subclass of appliers.interface.Applier.')
    return found


def _built_in(name: str) -> object:
    module, attribute = _BUILT_IN[name]
    try:
        return getattr(import_module(module), attribute)
    except ModuleNotFoundError as error:
        package = "'thl-replicator[kafka]'" if name == "kafka" else "thl-replicator"
        raise ConfigError(f'type = "{name}" needs the module {error.name}. Run: pip install {package}') from None


def _plug_in(name: str) -> object:
    from importlib.metadata import entry_points

    installed = {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    if name.lower() not in installed:
        known = ", ".join([*_BUILT_IN, *sorted(installed)])
        raise ConfigError(f"There is no target type {name!r}. Use one of {known}, or install the plug-in that adds it.")
    entry = installed[name.lower()]
    try:
        return entry.load()
    except Exception as error:
        raise ConfigError(f"The plug-in {entry.value} does not load: {error!r}. Repair or reinstall it.") from error
