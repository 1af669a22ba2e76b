"""The `thl` command: looks into a log's files, with or without a running service."""

from cli.app import new_app, run

app = new_app("Look into a transaction history log. Reads its files directly: no service needs to run.")


def main() -> None:
    run(app, bare_values={"--first": "1", "--last": "1"})
