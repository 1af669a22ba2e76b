"""The config file: where it is, what it may hold, and what is wrong with it."""

from replicator.config.files import find, load, load_pager_rules
from replicator.config.model import Api, Config, MySQLSource, PagerRule, TargetConfig, Thl, ThlSource

__all__ = [
    "Api",
    "Config",
    "MySQLSource",
    "PagerRule",
    "TargetConfig",
    "Thl",
    "ThlSource",
    "find",
    "load",
    "load_pager_rules",
]
