"""Compiles the C modules as the package is built. If that fails, the package is built without them.

In a checkout, `python .ci/compile.py` compiles them again.
"""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parents[1]
SOURCES = [Path("thl/mysql/binlog/_compiled.c"), Path("thl/mysql/rows/_filler.c")]


def compile_module(source: Path, folder: Path) -> Path | None:
    module = folder / source.with_suffix(".abi3.so").name
    compiler = shlex.split(os.environ.get("CC") or "cc")
    options = ["-O2", "-Wall", "-shared", "-fPIC", "-I", sysconfig.get_path("include")]
    module.unlink(missing_ok=True)  # a running service keeps the old one
    try:
        subprocess.run([*compiler, *options, source, "-o", module], cwd=ROOT, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"{source} is not compiled, so its slower twin in Python will be used: {error}", file=sys.stderr)
        return None
    return module


class CompileHook(BuildHookInterface):
    """Adds the modules to the wheel, which is then for this platform and any Python from 3.11 on."""

    def initialize(self, version: str, build_data: dict) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        for source in SOURCES:
            if version == "editable":
                compile_module(source, ROOT / source.parent)
            elif module := compile_module(source, Path(self._scratch.name)):
                build_data["force_include"][str(module)] = str(source.with_name(module.name))
                build_data["pure_python"] = False
                build_data["tag"] = "cp311-abi3-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")

    def finalize(self, version: str, build_data: dict, artifact_path: str) -> None:
        self._scratch.cleanup()


if __name__ == "__main__":
    modules = [compile_module(source, ROOT / source.parent) for source in SOURCES]
    sys.exit(not all(modules))
