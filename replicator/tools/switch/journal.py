"""`switch.json`: a switch that has begun and not ended, for the next run to finish or undo."""

from pathlib import Path
from typing import Final, Self

from pydantic import BaseModel, ValidationError

from thl.errors import ReplicatorError
from thl.log.disk import explained, sync_directory, write_file
from thl.mysql.sql import Name

_FILE: Final = "switch.json"
_VERSION: Final = 1


class Journal(BaseModel):
    """It is stored before each step that it speaks of."""

    version: int = _VERSION
    target: str
    source: str  # the address of the server whose writes are stopped
    began_at: float
    events: list[Name]  # that were enabled on the source
    was_open: bool  # the source took writes
    opening: bool = False  # the target may be taking writes

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        path = directory / _FILE
        with explained("read", path):
            if not path.exists():
                return None
            try:
                journal = cls.model_validate_json(path.read_bytes())
            except ValidationError:
                journal = None
        if not journal or journal.version != _VERSION:
            raise ReplicatorError(
                f"{path} is damaged, or of a later version. It describes a switch that did not end. Look at read_only "
                "and the scheduled events on both servers, then delete it."
            )
        return journal

    def store(self, directory: Path) -> None:
        write_file(directory / _FILE, self.model_dump_json().encode())

    @staticmethod
    def delete(directory: Path) -> None:
        with explained("delete", directory / _FILE):
            (directory / _FILE).unlink(missing_ok=True)
            sync_directory(directory)
