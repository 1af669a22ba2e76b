"""The row codec: table maps and row images as the binlog has them, and their values as text, JSON and SQL."""

from thl.rows.decoder import decode, row_reader, sides
from thl.rows.images import count, keyed_splitter, split
from thl.rows.json_sql import JsonDialect
from thl.rows.json_text import apply_diffs, json_text
from thl.rows.layout import images_start, is_full
from thl.rows.literals import literal, render_sql
from thl.rows.printing import display, stream_converter
from thl.rows.table_map import parse_table_map
from thl.rows.values import ABSENT, Image, Json, JsonDiff, JsonDiffs, Opaque, Value

__all__ = [
    "ABSENT",
    "Image",
    "Json",
    "JsonDialect",
    "JsonDiff",
    "JsonDiffs",
    "Opaque",
    "Value",
    "apply_diffs",
    "count",
    "decode",
    "display",
    "images_start",
    "is_full",
    "json_text",
    "keyed_splitter",
    "literal",
    "parse_table_map",
    "render_sql",
    "row_reader",
    "sides",
    "split",
    "stream_converter",
]
