"""The `replicator` command."""

import os

from cli import app as plumbing
from cli.replicator import run

app = plumbing.new_app("Replicate MySQL or MariaDB through a transaction history log (THL).")
app.command()(run.run)


def main() -> None:
    plumbing.run(app, bad_config_status=os.EX_CONFIG)
