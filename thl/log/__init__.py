"""The THL's files: one writer, any number of readers. docs/thl-format.md describes the bytes."""

from thl.log.cursor import Cursor
from thl.log.datafile import DamageError
from thl.log.fresh import FreshFrame
from thl.log.keys import Keyring, generate_key
from thl.log.payload import Frame, as_stored
from thl.log.reader import FileInfo, Log
from thl.log.writer import LogWriter

__all__ = [
    "Cursor",
    "DamageError",
    "FileInfo",
    "Frame",
    "FreshFrame",
    "Keyring",
    "Log",
    "LogWriter",
    "as_stored",
    "generate_key",
]
