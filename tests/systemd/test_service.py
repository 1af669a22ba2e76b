"""docs/service.md and the shipped unit, under a real systemd. administrator.py has the steps."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.wheel import CHECKOUT, build_wheel
from tests.systemd.machine import boot, copy_of_debian
from tests.systemd.manual import example

pytestmark = pytest.mark.full

ENVIRONMENT = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8 HOME=/root TERM=dumb"


def install(root):
    """In a chroot, where it is quick, and from wheels fetched beforehand, as the machine has no network."""
    shutil.copytree(CHECKOUT, root / "src", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    fetch = ["download", "--quiet", "--python-version=3.11", "--only-binary=:all:", "--dest", root / "wheels"]
    subprocess.run([sys.executable, "-m", "pip", *fetch, "hatchling", build_wheel(root.parent)], check=True)
    offline = ["env", "-i", *ENVIRONMENT.split(), "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels"]
    subprocess.run(["chroot", root, *offline, "sh", "-ec", "\n".join(["cd /src", *example("Install")])], check=True)


def test_the_manual_and_the_unit():
    with tempfile.TemporaryDirectory() as folder:
        copy_of_debian(root := Path(folder, "root"))
        install(root)
        steps = f"{ENVIRONMENT} python3 -m tests.systemd.administrator"
        (root / "steps").write_text(f"#!/bin/sh\ncd /src\n{steps} 2>&1 | cat >/dev/ttyS0\nsleep 1\n")
        (root / "steps").chmod(0o755)
        assert "Every step held." in boot(root, "/steps", timeout_s=3600)
