"""Calls that cannot change what a later import does."""

from __future__ import annotations

import os
import pathlib
from collections.abc import Callable
from typing import Any


def _within(module: str, names: str) -> set[str]:
    return {f"{module}.{name}" for name in names.split()}


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Their result depends only on their arguments and the working folder, so the scan computes it.
COMPUTED_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "str": str,
    "os.fspath": os.fspath,
    "os.getcwd": os.getcwd,
    "os.path.abspath": os.path.abspath,
    "os.path.basename": os.path.basename,
    "os.path.dirname": os.path.dirname,
    "os.path.join": os.path.join,
    "os.path.normpath": os.path.normpath,
    "os.path.realpath": os.path.realpath,
    "pathlib.Path": pathlib.Path,
    "pathlib.Path.cwd": pathlib.Path.cwd,
}
COMPUTED_PATH_METHODS = _words("absolute as_posix joinpath resolve")
COMPUTED_PATH_ATTRIBUTES = _words("name parent parents stem")

FUNCTIONS = frozenset(COMPUTED_FUNCTIONS).union(
    _words(
        """abs all any bool bytes callable classmethod dict divmod enumerate exit float format
        frozenset hasattr int isinstance issubclass len list max min object print property range
        repr reversed round set slice sorted staticmethod sum tuple type vars zip"""
    ),
    _within("abc", "abstractmethod"),
    _within("argparse", "ArgumentParser ArgumentTypeError Namespace"),
    _within("collections", "Counter OrderedDict defaultdict deque namedtuple"),
    _within("contextlib", "contextmanager"),
    _within("dataclasses", "asdict dataclass field fields replace"),
    _within("datetime", "date.today datetime.now timedelta"),
    _within("enum", "Enum auto unique"),
    _within("functools", "cache cached_property lru_cache partial total_ordering wraps"),
    _within("json", "dumps load loads"),
    _within("logging", "Formatter NullHandler StreamHandler FileHandler basicConfig getLogger"),
    _within("logging", "debug error info warning"),
    _within("math", "ceil exp floor log log2 log10 pow sqrt"),
    _within("matplotlib", "use"),
    _within("os", "cpu_count environ.copy environ.get environ.items environ.keys getenv getpid"),
    _within("os", "listdir makedirs"),
    _within("os.path", "exists expanduser isdir isfile relpath split splitext"),
    _within("pathlib", "Path.home PurePath"),
    _within("platform", "machine node python_version system"),
    _within("re", "compile escape fullmatch match search split sub"),
    _within("socket", "gethostname"),
    _within("sys", "exit platform.startswith stderr.flush stderr.write stdout.flush stdout.write"),
    _within("textwrap", "dedent"),
    _within("time", "monotonic perf_counter strftime time time_ns"),
    _within("torch", "device inference_mode no_grad"),
    _within("types", "SimpleNamespace"),
    _within("typing", "NamedTuple NewType ParamSpec TypeVar TypedDict cast final overload"),
    _within("typing", "runtime_checkable"),
    _within("yaml", "safe_load"),
)

# Methods of whatever those functions return: parsers, loggers, paths, text and containers.
METHODS = COMPUTED_PATH_METHODS | _words(
    """add_argument add_argument_group add_mutually_exclusive_group add_parser add_subparsers
    parse_args parse_known_args print_help set_defaults
    addHandler debug error getChild info setFormatter setLevel warning
    exists expanduser is_dir is_file mkdir read read_text with_name with_suffix
    decode encode endswith format isdigit join lower lstrip partition replace rsplit rstrip split
    splitlines startswith strip upper isoformat strftime
    add append copy count extend get index items keys pop setdefault update values
    deleter getter setter"""
)

WARNING_FILTERS = frozenset({"warnings.filterwarnings", "warnings.simplefilter"})

# Bases whose constructors run none of the user's code but `__init__` and `__post_init__`.
PLAIN_BASES = _words("object abc.ABC enum.Enum enum.IntEnum typing.NamedTuple typing.TypedDict")

# Safe only while the scan can see every use, so they may not be stored or passed on.
INTERPRETER_STATE = _words("os.environ os.environb sys.meta_path sys.modules sys.path")

# Standard modules that do something when imported.
ACTIVE_STANDARD_MODULES = _words("antigravity idlelib this")
