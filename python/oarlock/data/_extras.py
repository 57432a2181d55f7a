"""Imports what only some datasets need."""

import importlib
from typing import Any

_EXTRAS = {"fsspec": "storage", "numpy": "data", "pyarrow": "data"}


def require(package: str, purpose: str) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise ModuleNotFoundError(
            f"{purpose} needs {package}; install it with: "
            f"pip install 'oarlock[{_EXTRAS[package]}]'",
            name=package,
        ) from None
