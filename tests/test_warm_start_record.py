"""What tasks import is recorded, and a task takes a library only if it is as a cold one would be."""

import os
import stat
import sys

import pytest

from support.owner import run_script
from warm_comparison import compare, install, run_once

# A library that tells whether it was preloaded, and what it saw as it was imported.
READER = """
    import os
    IMPORTED_BY, MODE = os.getpid(), os.environ.get("MODE")
    def tell():
        print("preloaded" if IMPORTED_BY != os.getpid() else "imported", MODE)
"""
FAIL_ONCE = "raise SystemExit(os.environ['TORCHELASTIC_RESTART_COUNT'] == '0')"
AGAIN = "starting again, with fewer libraries preloaded, since importing"


@pytest.fixture
def reader(oarlock):
    oarlock.env |= install(oarlock, {"reader.py": READER, "other.py": READER})


def launch(oarlock, *arguments, again=False, **options):
    result = oarlock.run(*arguments, **options)
    assert result.stderr.count(AGAIN) == again, result.stderr
    return result.lines("worker-0")


def test_restarts_and_later_launches_preload_what_no_reading_could_find(oarlock, reader):
    program = f"""
        import importlib, os
        os.environ["mode".upper()] = str(6 * 7)
        importlib.import_module("redaer"[::-1]).tell()
        {FAIL_ONCE}
    """
    oarlock.write("train.py", program)
    assert launch(oarlock, "--max-restarts", 1, "train.py") == ["imported 42", "preloaded 42"]
    assert launch(oarlock, "--max-restarts", 1, "train.py") == ["preloaded 42"] * 2


def test_the_users_own_modules_run_in_each_task(oarlock, reader):
    oarlock.write("mine.py", READER + "    import reader")
    oarlock.write("train.py", "import mine\nmine.tell()\nmine.reader.tell()")
    for _ in range(2):
        assert launch(oarlock, "train.py") == ["imported None", "preloaded None"]


def test_an_editable_install_is_the_users_own_code(oarlock, reader):
    oarlock.write("source/project.py", READER)
    oarlock.write("site-packages/project.pth", str(oarlock.cwd / "source"))
    program = "import site\nsite.addsitedir('site-packages')\nimport project\nproject.tell()"
    oarlock.write("train.py", program)
    for _ in range(2):
        assert launch(oarlock, "train.py") == ["imported None"]


def test_a_changed_setting_starts_the_gang_again_once_and_is_remembered(oarlock, reader):
    program = """
        import os, sys
        import other
        os.environ["MODE"] = sys.argv[1].lower()
        import reader
        reader.tell()
        other.tell()
        print(os.environ["TORCHELASTIC_RESTART_COUNT"])
    """
    oarlock.write("train.py", program)
    options = "-w", 3, "--max-restarts", 0, "train.py"
    assert launch(oarlock, *options, "a") == ["imported a", "preloaded None", "0"]
    assert launch(oarlock, *options, "a") == ["preloaded a", "preloaded None", "0"]
    assert launch(oarlock, *options, "b", again=True) == ["imported b", "preloaded None", "0"]
    assert launch(oarlock, *options, "c") == ["imported c", "preloaded None", "0"]


def test_a_setting_that_differs_between_ranks_is_never_shared(oarlock, reader):
    program = f"""
        import os
        os.environ["MODE"] = "gpu" + os.environ["RANK"]
        import reader
        print(reader.MODE)
        {FAIL_ONCE}
    """
    oarlock.write("train.py", program)
    for _ in range(2):
        result = oarlock.run("-w", 2, "--max-restarts", 1, "train.py")
        assert [set(result.lines(f"worker-{rank}")) for rank in (0, 1)] == [{"gpu0"}, {"gpu1"}]


def test_a_setting_that_no_import_reads_costs_nothing(oarlock, reader):
    program = "import os\nos.environ['RUN'] = str(os.getpid())\nimport reader\nreader.tell()"
    oarlock.write("train.py", program)
    launch(oarlock, "train.py")
    assert launch(oarlock, "train.py") == ["preloaded None"]


# What a library keeps of its import, and a change that the program makes ahead of that.
CHANGES = {
    "variable_read_by_c": (
        "import ctypes\nget = ctypes.CDLL(None).getenv\nget.restype = ctypes.c_char_p\n"
        "SEEN = get(b'MODE')",
        "os.putenv('MODE', 'changed')",
    ),
    "whole_environment": (
        "import os\nSEEN = [value for name, value in os.environ.items() if name == 'MODE']",
        "os.environ['mode'.upper()] = 'changed'",
    ),
    "child_process": (
        "import subprocess\nSEEN = subprocess.getoutput('echo $MODE')",
        "os.environ['mode'.upper()] = 'changed'",
    ),
    "working_folder": ("import os\nSEEN = os.getcwd()", "os.mkdir('changed'); os.chdir('changed')"),
    "arguments": ("import sys\nSEEN = sys.argv[1:]", "sys.argv.append('changed')"),
    "file": (
        "import os\nSEEN = os.path.exists('library.toml') and open('library.toml').read()",
        "open('library.toml', 'w').write('changed')",
    ),
    "search_path": (
        "from base import SIZE as SEEN",
        "os.mkdir('mine'); open('mine/base.py', 'w').write('SIZE = \"changed\"');"
        " sys.path.insert(0, os.path.abspath('mine'))",
    ),
    "replaced_function": (
        "from json import dumps\nSEEN = dumps(1)",
        "import json; json.dumps = lambda _: 'changed'",
    ),
    "another_librarys_attribute": (
        "import base\nSEEN = base.SIZE",
        "import base; base.SIZE = 'changed'",
    ),
    "submodules_attribute": (
        "import package.settings\nSEEN = package.settings.SIZE",
        "import package; package.settings.SIZE = 'changed'",
    ),
    "attribute_after_the_start_up": (
        "import base\nSEEN = base.SIZE",
        "import base; sys.stdin.read(); base.SIZE = 'changed'",
    ),
    "probe_for_a_module": (
        "import importlib.util\nSEEN = importlib.util.find_spec('extra') and 'changed'",
        "os.mkdir('mine'); open('mine/extra.py', 'w').close(); sys.path.insert(0, 'mine')",
    ),
    "mended_optional_import": (
        "try:\n    from old import Mapping as SEEN\nexcept ImportError:\n    SEEN = None",
        "import collections; collections.Mapping = 'changed'",
    ),
    "redirected_stream": (
        "import sys\nSEEN = sys.stderr",
        "sys.stderr = open('changed.log', 'w')",
    ),
    "stand_in_module": (
        "import base\nSEEN = base.SIZE",
        "import types; sys.modules['base'] = types.SimpleNamespace(SIZE='changed')",
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_an_import_sees_what_the_program_did_ahead_of_it(oarlock, name):
    library, change = CHANGES[name]
    others = {
        "base.py": "SIZE = 1",
        "old.py": "from collections import Mapping",
        "package/__init__.py": "from . import settings",
        "package/settings.py": "SIZE = 1",
    }
    env = install(oarlock, others | {"library.py": library})
    tidy = "shutil.rmtree('changed', True); shutil.rmtree('mine', True)"
    program = f"import os, shutil, sys\n{tidy}\n{change}\nimport library\nprint(library.SEEN)"
    oarlock.write("train.py", program)
    for _ in range(3):
        (seen,) = oarlock.run("--preload", "library", "train.py", env=env).lines("worker-0")
        assert "changed" in seen


def test_an_import_sees_the_default_dtype_that_the_program_chose(oarlock):
    env = install(oarlock, {"tables.py": "import torch\nTABLE = torch.ones(1)"})
    program = f"""
        import os, torch
        torch.set_default_dtype(torch.float64)
        import tables
        print(tables.TABLE.dtype)
        {FAIL_ONCE}
    """
    oarlock.write("train.py", program)
    lines = launch(oarlock, "--name", "job", "--max-restarts", 1, "train.py", env=env)
    assert lines == ["torch.float64"] * 2
    assert oarlock.describe("job")["preloaded"] == ["torch"]


def test_a_banner_goes_where_the_program_has_sent_its_output(oarlock):
    program = """
        import contextlib, io, quiet
        with contextlib.redirect_stdout(io.StringIO()) as caught:
            import chatty
        print(caught.getvalue().upper())
    """
    env = install(oarlock, {"chatty.py": "print('hello')", "quiet.py": ""})
    assert compare(oarlock, program, env=env).stdout[0] == "[worker-0] HELLO"


def test_a_package_that_imports_only_with_the_programs_help_is_whole(oarlock):
    package = {
        "old/__init__.py": "from . import parts\nimport renamed\nSIZE = 3",
        "old/parts.py": "import old\ndef size(): return old.SIZE",
    }
    program = """
        import sys, types
        sys.modules["renamed"] = types.ModuleType("renamed")
        from old import parts
        print(parts.size())
    """
    compare(oarlock, program, start="cold", env=install(oarlock, package))


def test_a_forked_child_can_configure_a_library_for_itself(oarlock):
    program = """
        import multiprocessing, os

        def child():
            os.environ["openblas_num_threads".upper()] = "3"
            import numpy
            print(numpy.ones(2).sum())

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        import numpy
    """
    oarlock.write("train.py", program)
    assert launch(oarlock, "--preload", "numpy", "train.py", again=True) == ["2.0"]
    assert oarlock.run("train.py").lines("worker-0") == ["2.0"]


def test_a_program_that_has_read_its_input_is_not_started_again(oarlock, reader):
    program = "import os\nos.environ['MODE'] = input()\nimport reader\nreader.tell()"
    oarlock.write("train.py", program)
    assert launch(oarlock, "--preload", "reader", "train.py", input="typed") == ["imported typed"]


def test_what_a_library_does_to_another_is_unseen_until_it_is_imported(oarlock):
    libraries = {
        "base.py": "SIZE = 1\ndef name(): return 'plain'",
        "patcher.py": "import base\nbase.SIZE, base.name = 2, lambda: 'patched'",
    }
    program = """
        import base, sys
        print(base.name(), base.SIZE, "patcher" in sys.modules)
        import patcher
        print(base.name(), base.SIZE)
    """
    env = install(oarlock, libraries)
    outcome = compare(oarlock, program, "--preload", "patcher", "train.py", env=env)
    assert outcome.stdout == ["[worker-0] plain 1 False", "[worker-0] patched 2"]
    assert outcome.preloaded == ["base", "patcher"]


def test_a_library_that_changes_during_a_job_is_imported_again_for_the_restart(oarlock, reader):
    program = f"""
        import os, reader
        reader.tell()
        with open(reader.__file__, "a") as file:
            file.write("\\nMODE = 'upgraded'")
        {FAIL_ONCE}
    """
    oarlock.write("train.py", program)
    lines = launch(oarlock, "--max-restarts", 1, "train.py")
    assert lines == ["preloaded None", "preloaded upgraded"]


def test_the_record_is_private_and_holds_no_secret(oarlock, reader):
    program = """
        import os
        os.environ["service_token".upper()] = "2retnuh"[::-1]
        os.environ["mode".upper()] = "mysql://me:{}@db".format("hsifdrows"[::-1])
        os.environ["alerts".upper()] = "https://chat.example/" + "a1b2" * 5
        os.environ["colour".upper()] = "eulb"[::-1]
        import cloudpickle, reader
        print(reader.MODE)
    """
    oarlock.write("train.py", program)
    for _ in range(2):
        assert launch(oarlock, "train.py") == ["mysql://me:swordfish@db"]
    (record,) = (oarlock.home / "imports").iterdir()
    text = record.read_text()
    assert [word for word in ("hunter2", "swordfish", "a1b2", "blue") if word in text] == ["blue"]
    assert stat.S_IMODE(record.parent.stat().st_mode) == 0o700


@pytest.mark.parametrize("damage", ["", "{", "[]", '{"entries": [{"import": 3}]}'])
def test_a_damaged_record_is_ignored(oarlock, reader, damage):
    oarlock.write("train.py", "import reader\nreader.tell()")
    launch(oarlock, "train.py")
    (record,) = (oarlock.home / "imports").iterdir()
    record.write_text(damage)
    assert launch(oarlock, "train.py") == ["preloaded None"]


def test_slow_imports_are_mentioned_once_and_described(oarlock, reader):
    library = """
        import os, time
        RANK, start = os.environ["RANK"], time.thread_time()
        while time.thread_time() < start + 1.05:
            pass
    """
    oarlock.write("site-packages/slow.py", library)
    oarlock.write("train.py", f"import os, reader, slow\n{FAIL_ONCE}")
    result = oarlock.run("--name", "job", "--max-restarts", 1, "train.py")
    (notice,) = (line for line in result.stderr.splitlines() if "for itself" in line)
    assert "each task imports slow" in notice
    assert "reads RANK, which differs between tasks; import it only where" in notice
    job = oarlock.describe("job")
    assert job["preloaded"] == ["reader"]
    assert [entry["library"] for entry in job["not_preloaded"]] == ["slow"]
    text = oarlock.cli("jobs", "describe", "job").stdout
    assert "preloaded reader" in text
    assert "Not preloaded: slow" in text


def test_a_submitted_job_uses_the_record_of_the_one_before(oarlock, reader):
    oarlock.write("project/train.py", "__import__('reader').tell()")
    for name, how in ("first", "imported"), ("second", "preloaded"):
        oarlock.cli("jobs", "submit", "--name", name, "project/train.py")
        oarlock.cli("jobs", "wait", name)
        assert f"{how} None" in oarlock.logs(name)


def test_a_trainers_function_is_recorded_and_checked_too(oarlock, reader):
    script = """
        import oarlock

        def train(config):
            from os import environ as variables
            variables["MODE"] = config["mode"]
            import reader
            reader.tell()

        with oarlock.Trainer("tensorflow") as trainer:
            for mode in "aab":
                trainer.run(train, {"mode": mode})
    """
    assert run_script(oarlock, script).lines("worker-0") == [
        "imported a",
        "preloaded a",
        "imported b",
    ]


def test_a_drivers_roles_start_from_what_was_recorded(oarlock, reader):
    script = """
        import oarlock

        def train(args):
            __import__("reader").tell()

        role = {"cores": 0.1, "memory": 0.01, "instances": 1}
        with oarlock.Driver.build({"worker": role}) as driver:
            driver.start(train, None)
    """
    assert run_script(oarlock, script).lines("worker-0") == ["imported None"]
    assert run_script(oarlock, script).lines("worker-0") == ["preloaded None"]
