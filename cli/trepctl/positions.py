"""`position` and `reset`."""

import json
import sys
from typing import Annotated

import typer

from cli.app import config
from cli.trepctl.reports import print_fields
from cli.trepctl.service import AsJson, Target, order
from thl.errors import ReplicatorError


def position(
    target: Target = None,
    seqno: Annotated[
        int | None, typer.Option("--set", metavar="SEQNO", min=-1, help="Declare that it has all up to this seqno.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show or set a target's checkpoint."""
    stored = order("position", target=target, seqno=seqno)
    fields = {"seqno": -1, "epoch_number": -1, "eventid": "", "source_id": "", "gtids": "", "log_id": ""}
    if stored:
        from appliers.interface import Checkpoint

        found = Checkpoint.from_dict(stored)
        known = found.seqno, found.epoch, found.event_id, found.source_id, found.position.gtids, found.log_id
        fields = dict(zip(fields, known, strict=True))
    if as_json:
        print(json.dumps(fields))
    else:
        print_fields({key: str(value) or "NONE" for key, value in fields.items()})


def reset(
    thl: Annotated[bool, typer.Option("--thl", help="Delete the THL.")] = False,
    db: Annotated[bool, typer.Option("--db", help="Delete the targets' checkpoints.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="Both, which is the default.")] = False,
    yes: Annotated[bool, typer.Option("-y", "--yes", help="Do not ask.")] = False,
    target: Target = None,
) -> None:
    """Delete the THL, the checkpoints or both, while offline."""
    if target and (thl or everything):
        raise typer.BadParameter("All targets share the THL. With -target, only -db can be reset.")
    if everything or not (thl or db):
        thl, db = not target, True
    doomed = ["the THL"] * thl + [f"the checkpoint of target {target}" if target else "all checkpoints"] * db
    if not yes:
        print(f"Delete {' and '.join(doomed)} of service {config().service}? [yes/NO] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() != "yes":
            raise ReplicatorError("Nothing was reset. Answer with the whole word yes, or use -y.")
    order("reset", thl=thl, db=db, target=target)
