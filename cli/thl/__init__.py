"""The `thl` command: looks into a log's files, with or without a running service."""

from cli.app import new_app, run
from cli.thl import files, listing, purge
from cli.thl.flags import with_groups

app = new_app("Look into a transaction history log. Reads its files directly: no service needs to run.")
app.command("list")(with_groups(listing.list_events))
for command in (listing.tail, files.index, files.info, files.verify, purge.purge, files.keygen):
    app.command()(with_groups(command))


def main() -> None:
    run(app, bare_values={"--first": "1", "--last": "1"})
