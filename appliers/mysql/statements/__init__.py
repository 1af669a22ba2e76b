"""Replays logged statements in the session that the source ran them in, and DDL exactly once."""

from appliers.mysql.statements.replayer import StatementReplayer

__all__ = ["StatementReplayer"]
