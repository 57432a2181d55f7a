"""Round trips through a checkpoint, and equality that is stricter than `==`."""

import struct
import tempfile
from collections import OrderedDict
from pathlib import Path

import numpy as np

import oarlock


def write(folder, **state):
    return oarlock._core.write_checkpoint(folder, state)


def round_trip(value, trust=False):
    """Unless `trust` is given, this also shows that nothing was pickled."""
    with tempfile.TemporaryDirectory() as folder:
        return oarlock.read_checkpoint(write(Path(folder), value=value), trust=trust)["value"]


def fingerprint(value):
    """Equal only for values with the same types, order and bits throughout."""
    if isinstance(value, np.ndarray | np.generic):
        contents = value.dtype, value.shape, value.tobytes()
    elif isinstance(value, dict):
        contents = [(fingerprint(key), fingerprint(item)) for key, item in value.items()]
        if isinstance(value, OrderedDict):
            contents.append(fingerprint(vars(value)))
    elif isinstance(value, list | tuple):
        contents = [fingerprint(item) for item in value]
    elif isinstance(value, set | frozenset):
        contents = sorted(repr(fingerprint(item)) for item in value)
    elif isinstance(value, float):
        contents = "nan" if value != value else struct.pack("d", value)
    else:
        contents = value
    return type(value), contents
