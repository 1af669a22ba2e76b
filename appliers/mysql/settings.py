"""The keys of a [targets.NAME] table with type = "mysql"."""

from typing import Annotated, Literal

from appliers.mysql.login import Login
from appliers.settings import Caseless


class MySQLSettings(Login):
    mode: Annotated[Literal["auto", "binlog", "sql"], Caseless] = "auto"
    merge: bool = True
    guarded_triggers: bool = False
