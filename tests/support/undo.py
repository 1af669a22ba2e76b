"""Making an undo script with `thl undo`, and running it with the server's own client."""

import re
import subprocess

from tests.support.servers import binary


def undo(service, *flags):
    """The command's outcome, with the script in `stdout`."""
    return service.attempt("thl", "undo", *map(str, flags))


def run_script(server, script, *options):
    """The client's errors: "" if there were none."""
    client = [binary(server.release, "mysql"), "--no-defaults", "-h127.0.0.1", f"-P{server.port}", "-uroot"]
    done = subprocess.run([*client, "--max-allowed-packet=1G", *options], input=script.encode(), capture_output=True)
    done.stderr = re.sub(rb"^WARNING: option --ssl-verify.*\n", b"", done.stderr)  # MariaDB 11, without a password
    assert done.stdout == b""
    assert done.stderr or not done.returncode
    return done.stderr.decode(errors="replace")
