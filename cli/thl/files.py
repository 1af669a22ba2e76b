"""The commands for a log's files: index, info, verify and keygen."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from cli.terminal import counted, printable
from cli.thl.location import Location
from cli.thl.pager.output import page
from thl.errors import ReplicatorError
from thl.log import FileInfo, generate_key
from thl.log.verify import Verification


def index(location: Location) -> None:
    """List the files, with the seqnos in each. Needs no key.

    Example:
        thl index -dir /var/lib/replicator/thl/alpha
    """
    page([*map(_index_entry, location.log(with_keys=False).files()), ""], location.config)


def info(location: Location) -> None:
    """Show the log's size and its range of seqnos. Needs no key.

    Example:
        thl info -service alpha
    """
    log = location.log(with_keys=False)
    files = log.files()
    events = sum(file.last_seqno - file.first_seqno + 1 for file in files)
    facts = {
        "log directory": printable(f"{log.directory.absolute()}/"),
        "log files": len(files),
        "logs size": _megabytes(sum(file.size for file in files)),
        "min seq#": files[0].first_seqno if events else -1,
        "max seq#": files[-1].last_seqno if events else -1,
        "events": events,
        "oldest file": _file(files[0]),
        "newest file": _file(files[-1]),
    }
    page([f"{name} = {value}" for name, value in facts.items()], location.config)


def verify(location: Location) -> None:
    """Read every byte, and report all damage. Exits 1 if there is any.

    Example:
        thl verify -service alpha
    """
    log = location.log()
    check, count = Verification(log.directory, log.keys), 0
    for problem in check.problems():
        print(printable(problem), flush=True)
        count += 1
    if check.unfinished is not None:
        print(f"Seqno {check.unfinished} is unfinished. The next start cuts it and extracts it again.")
    read = f"{counted(check.transactions, 'transaction')} in {counted(check.files, 'file')}"
    if count:
        raise ReplicatorError(f"Found {counted(count, 'problem')}. The checksums of {read} are right.")
    print(f"OK: {read}, {_megabytes(check.bytes)}")


def keygen(file: Annotated[Path, typer.Argument(metavar="FILE", readable=False)]) -> None:
    """Create a key file, or add a new current key to one.

    Old keys stay, so that old files still open. The service takes the new key at its next start.

    Example:
        thl keygen /etc/replicator/alpha.key
    """
    rotating = file.is_file() and file.stat().st_size
    key_id = generate_key(file)
    if rotating:
        print(printable(f"Added key {key_id} to {file}. Back the file up, then restart the service to use it."))
    else:
        print(printable(f"Created {file} with key {key_id}. Back it up: nothing else opens what it encrypts."))


def _index_entry(file: FileInfo) -> str:
    compressed = " - COMPRESSED" if file.compressed else ""
    encrypted = " - ENCRYPTED" if file.encrypted else ""
    return f"LogIndexEntry {file.name}({file.first_seqno}:{file.last_seqno}){compressed}{encrypted}"


def _file(file: FileInfo) -> str:
    return f"{file.name} ({_megabytes(file.size)}, {datetime.fromtimestamp(file.mtime, UTC):%Y-%m-%d %H:%M:%S})"


def _megabytes(size: int) -> str:
    return f"{size / (1 << 20):.2f} MB"
