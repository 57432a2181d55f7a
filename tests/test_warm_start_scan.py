"""What the scan makes of a program. Nothing is run."""

import textwrap

import pytest

from oarlock._startup._oarlock_startup.warm import ColdStartError
from oarlock._startup._oarlock_startup.warm.scan import Program, scan
from oarlock._startup._oarlock_startup.warm.steps import FilterWarnings, ImportLibrary, SetVariable
from oarlock._startup._oarlock_startup.warm.survey import survey

SCRIPT = Program("train.py", is_module=False)


@pytest.fixture
def scanned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def scan_files(main, others=None, program=SCRIPT, vouched=()):
        for name, text in {"train.py": main, **(others or {})}.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return scan(program, vouched, {"MASTER_PORT", "RANK"})

    return scan_files


def described(result):
    def describe(step):
        match step:
            case ImportLibrary(module):
                return module
            case SetVariable(name, value, only_if_unset):
                return f"{name}{'?' if only_if_unset else ''}={value}"
            case FilterWarnings(function):
                return function

    return [describe(step) for step in result.steps]


HARMLESS = [
    '"""A docstring."""\nSIZES = {"small": (1, 2), **{n: n * 2 for n in range(3)}}',
    "def later():\n    os.chdir('/')\nasync def never():\n    pass",
    "import abc\nclass Base(abc.ABC):\n    @abc.abstractmethod\n    def run(self): ...",
    "class A:\n    @property\n    def x(self): ...\n    @x.setter\n    def x(self, value): ...",
    "import functools\n@functools.lru_cache(maxsize=2)\ndef cached(): ...",
    "def register(function):\n    return function\n@register\ndef task():\n    os.chdir('/')",
    "import logging\nlogging.getLogger('x').setLevel(logging.INFO)",
    "import argparse\np = argparse.ArgumentParser()\n"
    "p.add_argument('--x', type=lambda text: text.lower() == 'yes')\n"
    "args, rest = p.parse_known_args()\nif args.x:\n    p.error('no')\nargs.y = 2",
    "import json\nwith open('config.json') as file:\n    config = json.load(file)",
    "rank = int(os.environ.get('RANK', 0))\nif rank == 0:\n    print(f'rank {rank}')",
    "if 'RANK' not in os.environ:\n    os.environ['RANK'] = '0'",
    "os.environ['MASTER_PORT'] = str(os.getpid())",
    "try:\n    import no_such_module\nexcept ImportError:\n    no_such_module = None",
    "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import pluggy",
    "if sys.version_info < (3, 8):\n    raise RuntimeError('too old')",
    "if __name__ != '__main__':\n    os.chdir('/')",
]


@pytest.mark.parametrize("code", HARMLESS)
def test_harmless_code_is_passed(scanned, code):
    result = scanned(f"import os, sys\n{code}\nimport torch")
    assert result.stop is None
    assert described(result) == ["torch"]


DOUBTFUL = [
    "os.chdir('/')",
    "import pluggy",
    "import this",
    "import random\nrandom.seed(0)",
    "import signal\nsignal.signal(2, print)",
    "import logging\nlogging.basicConfig(level=logging.DEBUG)",
    "sys.stdout = sys.stderr",
    "sys.modules['triton'] = None",
    "sys.path.insert(0, sys.argv[1])",
    "sys.path += ['lib']",
    "os.putenv('A', '1')",
    "os.environ['A'] = sys.argv[1]",
    "os.environ[sys.argv[1]] = '1'",
    "os.environ.update(A=sys.argv[1])",
    "os.environ.pop('A', None)",
    "del os.environ['A']",
    "os.environ |= {'A': '1'}",
    "if sys.argv[1:]:\n    os.environ['A'] = '1'",
    "sys.argv[1:] and os.environ.setdefault('A', '1')",
    "value = '0'\nif sys.argv[1:]:\n    value = '1'\nos.environ['A'] = value",
    "value = '0'\nfor _ in sys.argv:\n    value = '1'\nos.environ['A'] = value",
    "value = '0'\ndef f():\n    global value\n    value = '1'\nf()\nos.environ['A'] = value",
    "def f():\n    if sys.argv[1:]:\n        return\n    os.environ['A'] = '1'\nf()",
    "def f():\n    os.environ['A'] = '1'\n    yield\nf()",
    "def f(table):\n    table['A'] = sys.argv[1]\nf(os.environ)",
    "def f(table=os.environ):\n    table['A'] = '1'\nf()",
    "tables = [os.environ]\ntables[0]['A'] = '1'",
    "table, _ = os.environ, 1\ntable['A'] = '1'",
    "table = {}\nif sys.argv[1:]:\n    table = os.environ\ntable['A'] = '1'",
    "import argparse\ndef gpu(text):\n    os.environ['A'] = text\n"
    "argparse.ArgumentParser().add_argument('--gpu', type=gpu)",
    "class A:\n    def __init__(self):\n        os.chdir('/')\nA()",
    "class A:\n    def __init__(self):\n        os.chdir('/')\nclass B(A): ...\nB()",
    "class A:\n    def update(self):\n        os.environ['A'] = '1'\nA().update()",
    "class A:\n    def __init_subclass__(cls): ...",
    "def print(text):\n    os.chdir(text)\nprint('/')",
    "def forever():\n    forever()\nforever()",
    "open('settings', 'w')",
    "exec('pass')",
]


@pytest.mark.parametrize("code", DOUBTFUL)
def test_doubtful_code_stops_the_scan_and_keeps_what_came_before(scanned, code):
    result = scanned(f"import os, sys, numpy\n{code}\nimport torch")
    assert described(result) == ["numpy"]
    assert result.stop.place.startswith("train.py:")


def test_steps_keep_their_order_through_modules_and_calls(scanned):
    main = """
        from os import environ as env
        import warnings, settings
        LEVEL = 2

        def main():
            env.setdefault("B", str(LEVEL))
            import numpy
            warnings.simplefilter("ignore", UserWarning)
            env.update({"C": "3"})
            from torch.utils import data

        if __name__ == "__main__":
            main()
    """
    result = scanned(main, {"settings.py": "import os\nos.environ['A'] = '1'"})
    assert described(result) == ["A=1", "B?=2", "numpy", "simplefilter", "C=3", "torch.utils"]


@pytest.mark.parametrize(
    "folder",
    [
        "'lib'",
        "os.path.join(os.path.dirname(os.path.abspath(__file__)), 'lib')",
        "str(Path(__file__).resolve().parents[0] / 'lib')",
    ],
)
def test_a_known_addition_to_the_search_path_is_followed(scanned, folder):
    main = f"import os, sys\nfrom pathlib import Path\nsys.path.insert(0, {folder})\nimport model"
    assert described(scanned(main, {"lib/model.py": "import torch"})) == ["torch"]


def test_packages_namespaces_and_cycles(scanned):
    files = {
        "app/__init__.py": "import yaml",
        "app/__main__.py": "from . import first\nfrom .space.inner.last import *",
        "app/first.py": "import app.second\nimport numpy",
        "app/second.py": "import app.first\nimport scipy",
        "app/space/inner/last.py": "from ... import first\nimport torch",
    }
    result = scanned("", files, Program("app", is_module=True))
    assert described(result) == ["yaml", "scipy", "numpy", "torch"]


def test_the_stock_tensorflow_server_starts_warm(scanned):
    result = scanned("", program=Program("oarlock.tensorflow.server", is_module=True))
    assert described(result)[-1] == "tensorflow"


@pytest.mark.parametrize(
    "source",
    [b"\xef\xbb\xbfimport torch\r\n", b"# coding: latin-1\nNAME = '\xe9'\nimport torch"],
)
def test_source_files_as_editors_save_them(scanned, source):
    assert described(scanned(source)) == ["torch"]


@pytest.mark.parametrize("source", [b"def broken(", b"\0", b"#" * 5_000_000], ids=len)
def test_an_unreadable_program_starts_cold(scanned, source):
    with pytest.raises(ColdStartError, match=r"train\.py"):
        scanned(source)


def test_preload_vouches_for_a_library(scanned):
    result = scanned("import pluggy, torch", vouched=["pluggy"])
    assert described(result) == ["pluggy", "torch"]


@pytest.mark.parametrize(
    ("code", "written"),
    [
        ("print(os.environ['A'], os.environ.get('B'), 'C' in os.environ, dict(os.environ))", set()),
        ("os.environ['A'] = value\ndel os.environ['B']\nos.putenv('C', '')", {"A", "B", "C"}),
        ("os.environ.update(A='1')\nos.environ.update({'B': value})", {"A", "B"}),
        ("os.environ[name] = '1'", {None}),
        ("os.environ.update(**settings)", {None}),
        ("configure(os.environ)", {None}),
        ("dotenv.load_dotenv()", {None}),
    ],
)
def test_the_survey_finds_writes_in_modules_that_the_scan_never_reached(scanned, code, written):
    result = scanned("import torch\ndef later():\n    import other", {"other.py": code})
    assert {name for _, name in survey(result, ()).writes} == written
