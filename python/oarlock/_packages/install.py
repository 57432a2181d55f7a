"""Makes an environment on top of this interpreter's, and has pip install into it.

What this interpreter already has counts as installed, so a package that needs PyTorch does not
fetch another, and pip changes nothing outside the environment that it runs in.

Arguments: the environment's folder, the marker that says it is whole, the job's folder of
packages, and a project whose dependencies are wanted too (or nothing).
"""

from __future__ import annotations

import fcntl
import importlib.metadata
import importlib.util
import json
import shutil
import site
import subprocess
import sys
import tempfile
import venv
from pathlib import Path


def _make_environment(folder: Path) -> None:
    venv.create(folder, clear=True, symlinks=True, with_pip=not importlib.util.find_spec("pip"))
    own = [path for path in sys.path if path in (*site.getsitepackages(), site.USER_SITE)]
    layer = "".join(f"import site; site.addsitedir({path!r})\n" for path in own)
    next(folder.glob("lib/*/site-packages")).joinpath("zz-beneath.pth").write_text(layer, "utf-8")


def _pip_install(folder: Path, *arguments: str | Path, cwd: Path) -> None:
    quietly = ["--quiet", "--no-input", "--disable-pip-version-check", "--no-user"]
    command = [folder / "bin/python", "-m", "pip", "install", *quietly, *arguments]
    if code := subprocess.call(command, cwd=cwd):
        sys.exit(code)


def _dependencies(folder: Path, project: str, scratch: Path) -> list[str]:
    source = Path(shutil.copytree(project, scratch / "project"))
    report = scratch / "report.json"
    only_look = ["--dry-run", "--no-deps", "--ignore-installed", "--report", str(report)]
    _pip_install(folder, *only_look, source, cwd=scratch)
    (described,) = json.loads(report.read_text("utf-8"))["install"]
    return list(described["metadata"].get("requires_dist", []))


def _is_installed(wheel: Path) -> bool:
    return any(importlib.metadata.distributions(name=wheel.name.partition("-")[0]))


def _install(folder: Path, marker: Path, packages: Path, project: str) -> None:
    with open(folder.with_suffix(".lock"), "w") as lock, tempfile.TemporaryDirectory() as scratch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if marker.exists():
            return
        _make_environment(folder)
        needed = _dependencies(folder, project, Path(scratch)) if project else []
        # pip builds a folder in place.
        copy = Path(shutil.copytree(packages, Path(scratch, "packages")))
        # pip passes over a wheel whose version the interpreter has, though its files may differ.
        if wheels := [wheel for wheel in copy.glob("*/*.whl") if _is_installed(wheel)]:
            _pip_install(folder, "--no-deps", "--ignore-installed", *wheels, cwd=copy)
        _pip_install(folder, "--requirement", "requirements.txt", *needed, cwd=copy)
        marker.touch()


if __name__ == "__main__":
    _install(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4])
