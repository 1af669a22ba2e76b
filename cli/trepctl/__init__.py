"""The `trepctl` command: sees into the running service, and steers it."""

import sys
from collections.abc import Sequence

from cli.app import new_app, run
from cli.trepctl import (
    check,
    copies,
    downstreams,
    positions,
    reports,
    rewind,
    steering,
    summaries,
    switch,
    values,
    waiting,
)

app = new_app("See into the running service, and steer it. Run it as the service's user.")
for command in (
    *(reports.status, reports.services, summaries.qs, summaries.perf, reports.clients, reports.version),
    *(steering.online, steering.offline, steering.offline_deferred, steering.heartbeat, steering.reload),
    *(waiting.wait, waiting.flush),
    *(positions.position, rewind.rewind, positions.reset),
    *(downstreams.downstreams, downstreams.forget),
    *(check.check, copies.repair, copies.copy),
    switch.switch,
):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> None:
    run(app, values.in_usual_form(sys.argv[1:] if arguments is None else arguments))
