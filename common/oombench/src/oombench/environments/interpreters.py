"""Finding a Python of a given version, and asking an interpreter what it has."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from oombench.environments.tools import ToolFailed, run_tool
from oombench.errors import Unavailable
from oombench.files import build_once
from oombench.formats import releases
from oombench.formats.definition import Environment
from oombench.formats.manifest import Installation
from oombench.paths import cache_dir

_DESCRIBE = """
import importlib.util, json, sys
try:
    from importlib.metadata import distributions
    # Of two with one name, the first on the path is the one that gets imported.
    packages = {str(d.metadata["Name"]).lower(): d.version for d in [*distributions()][::-1]}
except ImportError:  # Python 3.7
    import pkg_resources
    packages = {d.key: d.version for d in pkg_resources.working_set}
has_module = not sys.argv[1] or importlib.util.find_spec(sys.argv[1]) is not None
print(json.dumps(["%d.%d" % sys.version_info[:2], packages, has_module]))
"""


def user_path() -> list[str]:
    return [os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]


def describe(command: list[str], environment: Environment) -> Installation:
    """What the user's own interpreter has. Unavailable if it lacks the framework."""
    module = environment.module or ""
    variables = {"PYTHONPATH": os.pathsep.join(user_path())} if len(command) == 1 else {}
    answer = run_tool(
        f"run {command[-1]}", [*command, "-c", _DESCRIBE, module], variables=variables
    )
    python, packages, has_module = json.loads(answer.splitlines()[-1])
    if not has_module:
        raise Unavailable(f"the interpreter has no {module}")
    release = releases.release_of(module, packages)
    found = releases.numbers(release or "")
    wanted, oldest = (releases.numbers(r or "") for r in (environment.version, environment.oldest))
    if found < oldest if oldest else found[: len(wanted)] != wanted:
        needed = f"{environment.oldest} or later" if oldest else environment.version
        raise Unavailable(
            f"the interpreter has {module} {release or 'of an unknown release'}, and this "
            f"needs {needed}"
        )
    return Installation(python, dict(sorted(packages.items())))


@cache
def find_python(version: str) -> Path:
    for candidate in _installed(version):
        with suppress(ToolFailed, OSError):
            check = "import sys, ensurepip; print('%d.%d' % sys.version_info[:2], sys.executable)"
            found, _, path = run_tool("run Python", [candidate, "-c", check]).strip().partition(" ")
            if found == version:
                return Path(path)
    return portable_python(version) / "bin" / f"python{version}"


def portable_python(version: str) -> Path:
    """The prefix of a Python that brings its own libraries, so that an image can hold it too."""
    home = cache_dir() / "pythons" / version
    conda = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    conda += ["--prefix", str(home / "conda"), f"python={version}"]
    uv = ["python", "install", "--no-bin", "--install-dir", str(home), version]
    tools = {"micromamba": conda, "mamba": conda, "conda": conda, "uv": uv}
    # The uv that pip installed with oombench is beside its interpreter, and maybe not on the PATH.
    places = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    present = {tool: path for tool in tools if (path := shutil.which(tool, path=places))}

    def fetch(held: int) -> object:
        for tool in present:
            with suppress(ToolFailed):
                return run_tool(f"get it with {tool}", [present[tool], *tools[tool]], hold=[held])
            shutil.rmtree(home, ignore_errors=True)
        tried = (
            f"{', '.join(present)} could not" if present else "install micromamba, conda or uv to"
        )
        raise Unavailable(f"there is no Python {version} ({tried} fetch it)")

    return max(build_once(home, fetch).glob(f"*/bin/python{version}")).resolve().parents[1]


def _installed(version: str) -> Iterator[str]:
    if version == f"{sys.version_info.major}.{sys.version_info.minor}":
        yield sys.executable
    if on_path := shutil.which(f"python{version}"):
        yield on_path
    if shutil.which("pyenv"):  # its shims answer only for the active version
        with suppress(ToolFailed):
            yield f"{run_tool('ask pyenv', ['pyenv', 'prefix', version]).strip()}/bin/python"
