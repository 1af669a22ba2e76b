"""The `trepctl` command: sees into the running service, and steers it."""

from cli.app import new_app, run
from cli.trepctl import positions, reports, steering, waiting

app = new_app("See into the running service, and steer it. Run it as the service's user.")
for command in (
    *(reports.status, reports.services, reports.qs, reports.perf, reports.clients, reports.version),
    *(steering.online, steering.offline, steering.offline_deferred, steering.heartbeat),
    *(waiting.wait, waiting.flush),
    *(positions.position, positions.reset),
):
    app.command()(command)


def main() -> None:
    import sys

    from cli.trepctl.values import in_usual_form

    run(app, in_usual_form(sys.argv[1:]))
