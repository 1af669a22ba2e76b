"""Rows become INSERT, UPDATE and DELETE statements, which any target takes from an ordinary account."""

from appliers.mysql.sql_mode.encoder import SESSION_DEFAULTS, SqlEncoder
from appliers.mysql.sql_mode.refusals import refuse_inexact

__all__ = ["SESSION_DEFAULTS", "SqlEncoder", "refuse_inexact"]
