"""A program must compute, print and exit warm as it does cold.

NumPy stands in for the frameworks here, since it is quick to import.
"""

import json
import signal
import sys

import pytest

from warm_comparison import compare, install, run_once

PROGRAMS = {
    "identity": """
        import numpy, os, sys
        print(__name__, __file__, __spec__, __package__, type(__loader__).__name__)
        print(sys.argv, sys.orig_argv, sys.path, sys.flags, os.getcwd())
        print(sys._getframe().f_back, "sitecustomize" in sys.modules)
        print(os.environ.get("PYTHONPATH"), [name for name in os.environ if "WARM" in name])
    """,
    "streams": """
        import numpy, sys
        for stream in sys.stdin, sys.stdout, sys.stderr:
            print(stream, type(stream.buffer), stream.fileno(), stream.errors, stream.seekable())
            print(stream.isatty(), stream.line_buffering, stream.write_through, stream.buffer.mode)
        print("né", sys.stdout is sys.__stdout__, file=sys.stderr)
    """,
    "process": """
        import numpy, gc, os, resource, threading
        print(os.getsid(0) == os.getpid(), os.getpgrp() == os.getpid(), os.umask(0))
        print(threading.main_thread().native_id == os.getpid(), gc.isenabled(), gc.get_threshold())
        print(resource.getrlimit(resource.RLIMIT_NOFILE), sorted(os.listdir("/proc/self/fd")))
    """,
    "exit_sequence": """
        import numpy, atexit, threading

        class Noisy:
            def __del__(self):
                print("collected")

        keep = Noisy()
        atexit.register(print, "exit handler")
        threading.Thread(target=lambda: (threading.main_thread().join(), print("thread"))).start()
        print("main")
    """,
    "pickling_from_main": """
        import multiprocessing, pickle
        import numpy

        class Point:
            x = 3

        def total(point):
            return int(numpy.arange(point.x).sum())

        if __name__ == "__main__":
            print(pickle.dumps(Point()))
            for method in "fork", "spawn", "forkserver":
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(method, pool.map(total, [Point()]))
    """,
    "seeded_draws": """
        import random
        import numpy.random
        random.seed(1)
        numpy.random.seed(2)
        print(random.random(), numpy.random.rand(), numpy.random.default_rng(3).random())
    """,
    "setting_before_the_import": """
        import os
        print(os.environ.get("NUMPY_MADVISE_HUGEPAGE"))
        os.environ["NUMPY_MADVISE_HUGEPAGE"] = "0"
        import numpy
        print(numpy._core.multiarray._get_madvise_hugepage())
    """,
    "setting_after_the_import": """
        import os
        import numpy
        os.environ["NUMPY_MADVISE_HUGEPAGE"] = "0"
        import yaml
        print(numpy._core.multiarray._get_madvise_hugepage())
    """,
    "warning_filters": """
        import warnings
        warnings.filterwarnings("ignore", message="first")
        warnings.simplefilter("always", DeprecationWarning, append=True)
        print(warnings.filters)
        import numpy
        warnings.filterwarnings("error", category=FutureWarning)
        import scipy.special
        print(warnings.filters)
        warnings.warn("shown")
    """,
    "warning_at_import": """
        print("before")
        import numpy
        import numpy.distutils
    """,
    "imports_appear_in_order": """
        import sys
        import scipy
        print("linalg" in vars(scipy))
        from scipy import linalg
        print(linalg.det([[2.0]]), sys.modules["scipy.linalg"] is scipy.linalg, linalg.__name__)
    """,
    "optional_imports": """
        try:
            import no_such_module
        except ImportError:
            no_such_module = None
        import numpy
        try:
            from numpy import no_such_name
        except ImportError as error:
            print(error)
        import yaml
        print(no_such_module, yaml.safe_load("a: 1"))
    """,
    "realistic": '''
        """Trains a model."""
        from __future__ import annotations
        import argparse, logging, os, sys
        from dataclasses import dataclass, field
        from pathlib import Path
        from typing import TYPE_CHECKING

        if TYPE_CHECKING:
            import pytest

        ROOT = Path(__file__).resolve().parent
        logging.basicConfig(level=logging.INFO, format="%(name)s: %(message)s")
        log = logging.getLogger(__name__)

        @dataclass
        class Config:
            epochs: int = 2
            sizes: list[int] = field(default_factory=lambda: [1, 2])

        def parse():
            parser = argparse.ArgumentParser(description=__doc__)
            parser.add_argument("--epochs", type=int, default=3)
            return parser.parse_args()

        def main():
            config = Config(epochs=parse().epochs)
            os.environ.setdefault("MASTER_PORT", str(29500 + config.epochs))
            log.info("starting %s", config)
            import numpy as np
            from tqdm import tqdm
            print([np.sqrt(epoch) for epoch in tqdm(range(config.epochs), disable=True)])

        if __name__ == "__main__":
            sys.exit(main())
    ''',
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_cannot_tell(oarlock, name):
    compare(oarlock, PROGRAMS[name])


def test_arguments_and_standard_input_arrive(oarlock):
    program = "import numpy, sys\nprint(sys.argv, sys.stdin.read())"
    outcome = compare(oarlock, program, "train.py", "-m", "two words", "", input="typed")
    assert outcome.stdout == ["[worker-0] ['train.py', '-m', 'two words', ''] typed"]


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("raise SystemExit(7)", 7),
        ("raise SystemExit('a message')", 1),
        ("raise ValueError('bad') from KeyError('cause')", 1),
        ("import no_such_module", 1),
        ("import os; os.abort()", 128 + signal.SIGABRT),
    ],
)
def test_a_program_ends_the_same_way(oarlock, ending, code):
    compare(oarlock, f"import numpy\nprint('started')\n{ending}", code=code)


def test_a_file_left_open_is_flushed_though_a_library_refers_to_the_program(oarlock):
    program = """
        import numpy
        results = open("results.txt", "w")
        results.write("kept")
        numpy.hook = lambda: results
    """
    oarlock.write("train.py", program)
    oarlock.spawn(sys.executable, "train.py").wait()
    plain = (oarlock.cwd / "results.txt").read_text()
    assert run_once(oarlock, "job", "train.py").start == "warm"
    assert (oarlock.cwd / "results.txt").read_text() == plain == "kept"


def test_help_exits_before_the_import_has_any_effect(oarlock):
    env = install(oarlock, {"chatty.py": "print('chatty is loading')"})
    program = "import argparse\nargparse.ArgumentParser().parse_args()\nimport chatty"
    outcome = compare(oarlock, program, "--preload", "chatty", "train.py", "--help", env=env)
    assert "chatty is loading" not in "".join(outcome.stdout)


def test_a_package_with_relative_imports(oarlock):
    files = {
        "project/__init__.py": "import os\nos.environ['NUMPY_MADVISE_HUGEPAGE'] = '0'",
        "project/parts/model.py": "import numpy as np\nSIZE = 3",
        "project/train.py": """
            import sys
            from .parts import model
            print(sys.argv, sys.path[0], __spec__.name, model.SIZE)
            print(model.np._core.multiarray._get_madvise_hugepage())
        """,
    }
    compare(oarlock, files, "-m", "project.train", "--flag")


def test_threads_handlers_and_descriptors_are_those_of_plain_python(oarlock):
    script = oarlock.write(
        "train.py",
        """
        import numpy
        import json, os, signal, threading

        def inheritable(descriptor):
            try:
                return os.get_inheritable(descriptor)
            except OSError:
                return False

        print(json.dumps({
            "threads": [thread.name for thread in threading.enumerate()],
            "handlers": [str(signal.getsignal(number)) for number in range(1, 32)],
            "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
            "descriptors": [number for number in range(1024) if inheritable(number)],
        }))
        """,
    )
    plain = json.loads(oarlock.spawn(sys.executable, script).wait().stdout)
    assert oarlock.run("--name", "warm", script).json_by_task() == {"worker-0": plain}
    assert oarlock.describe("warm")["start"] == "warm"
    assert oarlock.run("--cold-start", script).json_by_task() == {"worker-0": plain}


def test_the_users_sitecustomize_runs_in_each_task_ahead_of_the_imports(oarlock):
    files = {
        "hooks/sitecustomize.py": """
            import os
            os.environ["NUMPY_MADVISE_HUGEPAGE"] = "0"
            print("customized for rank", os.environ["RANK"])
        """,
        "train.py": """
            import numpy, os, sitecustomize
            print(numpy._core.multiarray._get_madvise_hugepage(), sitecustomize.__file__)
            print(os.environ["PYTHONPATH"])
        """,
    }
    outcome = compare(oarlock, files, "-w", 2, "train.py", env={"PYTHONPATH": "hooks"})
    assert "[worker-1] customized for rank 1" in outcome.stdout
    assert "[worker-1] hooks" in outcome.stdout


def test_what_an_import_does_happens_at_the_import(oarlock):
    library = """
        import os, sys, warnings
        print("chatty is loading")
        os.write(2, b"chatty grumbles\\n")
        os.environ["CHATTY"] = "loaded"
        warnings.filterwarnings("ignore", "chatty")
    """
    program = """
        import os, sys, warnings
        import numpy
        print(os.environ.get("CHATTY"), len(warnings.filters))
        print("before", file=sys.stderr)
        import chatty
        print(os.environ.get("CHATTY"), len(warnings.filters))
    """
    env = install(oarlock, {"chatty.py": library})
    outcome = compare(oarlock, program, "-w", 2, "--preload", "chatty", "train.py", env=env)
    assert outcome.reason == "preloaded numpy, chatty"


def test_a_module_behind_a_cached_lazy_attribute_is_handed_over(oarlock):
    package = """
        def __getattr__(name):
            if name != "Thing":
                raise AttributeError(name)
            from lazy.inner import Thing
            return globals().setdefault(name, Thing)
    """
    env = install(oarlock, {"lazy/__init__.py": package, "lazy/inner.py": "class Thing: ..."})
    program = "import lazy, sys\nfrom lazy import Thing\nprint(sys.modules[Thing.__module__])"
    compare(oarlock, program, "--preload", "lazy", "train.py", env=env)


def test_preload_adds_to_a_first_launch(oarlock):
    env = install(oarlock, {"stamp.py": "import os\nPID = os.getpid()"})
    oarlock.write("train.py", "import os\nprint(__import__('stamp').PID != os.getpid())")
    outcome = run_once(oarlock, "job", "--preload", "stamp", "train.py", env=env)
    assert (outcome.start, outcome.stdout) == ("warm", ["[worker-0] True"])


def test_a_program_that_imports_no_library_is_said_to_start_cold(oarlock):
    assert compare(oarlock, "print('ran')", start="cold").reason == "no library was preloaded"


@pytest.mark.parametrize("name", ["ast", "pickle"], ids=["of_the_hook", "of_a_library"])
def test_a_local_file_named_as_a_standard_module_is_the_one_imported(oarlock, name):
    env = install(oarlock, {"library.py": f"import {name}"})
    program = f"import library\nprint(library.{name}.MINE)"
    compare(oarlock, {"train.py": program, f"{name}.py": "MINE = 1"}, start="cold", env=env)


def test_a_local_file_named_as_a_library_is_not_preloaded(oarlock):
    files = {"train.py": "import numpy, yaml\nprint(yaml.MINE)", "yaml.py": "MINE = 1"}
    assert compare(oarlock, files).reason == "preloaded numpy"


def test_a_restart_runs_the_edited_program_with_its_new_settings(oarlock):
    program = """
        import os
        os.environ["NUMPY_MADVISE_HUGEPAGE"] = "1"
        import numpy, pathlib
        print(numpy._core.multiarray._get_madvise_hugepage())
        script = pathlib.Path(__file__)
        script.write_text(script.read_text().replace('= "1"', '= "0"', 1))
        raise SystemExit(os.environ["TORCHELASTIC_RESTART_COUNT"] == "0")
    """
    oarlock.write("train.py", program)
    outcome = run_once(oarlock, "job", "--max-restarts", 1, "train.py")
    assert (outcome.start, outcome.stdout) == ("warm", ["[worker-0] True", "[worker-0] False"])


def test_more_tasks_than_one_fork_request_carries(oarlock):
    env = install(oarlock, {"tiny.py": ""})
    oarlock.write("train.py", "import os, tiny\nprint(len(os.listdir('/proc/self/fd')))")
    outcome = run_once(oarlock, "job", "-w", 210, "--preload", "tiny", "train.py", env=env)
    assert outcome.start == "warm"
    assert sorted(outcome.stdout) == sorted(f"[worker-{index}] 5" for index in range(210))
