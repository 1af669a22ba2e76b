"""Compiles the one C module as the package is built. If that fails, the package is built without it.

In a checkout, `python .ci/compile.py` compiles it again.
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
SOURCE = "thl/mysql/binlog/_compiled.c"
MODULE = "thl/mysql/binlog/_compiled.abi3.so"


def compile_module(folder: Path) -> Path | None:
    module = folder / Path(MODULE).name
    compiler = shlex.split(os.environ.get("CC") or "cc")
    options = ["-O2", "-Wall", "-shared", "-fPIC", "-I", sysconfig.get_path("include")]
    module.unlink(missing_ok=True)  # a running service keeps the old one
    try:
        subprocess.run([*compiler, *options, SOURCE, "-o", module], cwd=ROOT, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"{SOURCE} is not compiled, so its slower twin in Python will be used: {error}", file=sys.stderr)
        return None
    return module


class CompileHook(BuildHookInterface):
    """Adds the module to the wheel, which is then for this platform and any Python from 3.11 on."""

    def initialize(self, version: str, build_data: dict) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        if version == "editable":
            compile_module((ROOT / MODULE).parent)
        elif module := compile_module(Path(self._scratch.name)):
            build_data["force_include"][str(module)] = MODULE
            build_data["pure_python"] = False
            build_data["tag"] = "cp311-abi3-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")

    def finalize(self, version: str, build_data: dict, artifact_path: str) -> None:
        self._scratch.cleanup()


if __name__ == "__main__":
    sys.exit(not compile_module((ROOT / MODULE).parent))
