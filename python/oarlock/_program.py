import os
import sysconfig
from pathlib import Path


def oarlock_program() -> Path:
    """The `oarlock` program that was installed with this interpreter."""
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    folders = [sysconfig.get_path("scripts", scheme) for scheme in schemes]
    for folder in (*folders, *os.get_exec_path()):
        if os.access(program := Path(folder, "oarlock"), os.X_OK):
            return program
    raise RuntimeError(f"the oarlock program is not in {folders[0]}; install Oarlock again")
