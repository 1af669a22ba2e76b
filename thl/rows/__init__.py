"""The row codec: table maps and row images, as the binlog has them."""

from thl.rows.images import count, keyed_splitter, split
from thl.rows.layout import images_start, is_full
from thl.rows.table_map import parse_table_map

__all__ = ["count", "images_start", "is_full", "keyed_splitter", "parse_table_map", "split"]
