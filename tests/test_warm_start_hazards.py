"""What an import does that forks must not share is renewed, or done again in each task."""

import pytest

from warm_comparison import compare, install, run_once

STAMP = "import os\nPID = os.getpid()\n"
# Each library's name, and whether it was preloaded.
WHICH = """
    import os
    import bystander, dependent, library
    print([it.__name__ for it in (bystander, dependent, library) if it.PID != os.getpid()])
"""
SLOW = "\nimport time\nend = time.thread_time() + 0.02\nwhile time.thread_time() < end: pass"

HAZARDS = {
    "thread": ("import _thread, time\n_thread.start_new_thread(time.sleep, (600,))", "a thread"),
    "device": ("DEVICE = os.open('/dev/zero', os.O_RDONLY)", "leaves /dev/zero open"),
    "socket": ("import socket\nPAIR = [end.detach() for end in socket.socketpair()]", "socket:"),
    "rank": ("RANK = os.environ.get('RANK')", "reads RANK"),
    "failure": ("import sys\nassert not sys.stdout.seekable()", "AssertionError"),
    "own_module": ("try:\n    import helper\nexcept ImportError:\n    pass", "your own helper"),
    "entropy": ("KEY = int.from_bytes(os.urandom(8))", "draws random bytes"),
    "used_generator": ("import random\nFIRST = random.Random().random()", "draws random numbers"),
    "global_generator": ("import random\nrandom.seed(3)", "uses the generator of `random`"),
    "folder": ("import tempfile\nWORK = tempfile.TemporaryDirectory()\nPATH = WORK.name", "makes"),
    "lock": ("import multiprocessing\nLOCK = multiprocessing.Lock()", "maps memory"),
    "mapping": ("import mmap\nCOUNTERS = mmap.mmap(-1, 8)", "maps memory"),
    "root_logger": ("import logging\nlogging.basicConfig()", "configures the root logger"),
    "start_method": ("import multiprocessing as mp\nmp.get_start_method()", "fixes how"),
    "signal": ("import signal\nsignal.signal(signal.SIGUSR2, print)", "handles a signal"),
    "exit_handler": (
        "import atexit, shutil\nos.makedirs(WORK := f'work-{PID}')\n"
        "atexit.register(shutil.rmtree, WORK)",
        "makes work-",
    ),
}


def libraries(oarlock, library):
    files = {"bystander.py": "", "dependent.py": "import library", "library.py": library}
    return install(oarlock, {name: STAMP + text for name, text in files.items()})


@pytest.mark.parametrize("name", HAZARDS)
def test_only_the_library_and_what_needs_it_are_imported_in_each_task(oarlock, name):
    library, reason = HAZARDS[name]
    env = libraries(oarlock, library + SLOW)
    oarlock.write("train.py", WHICH)
    oarlock.write("helper.py", "")
    outcome = run_once(oarlock, "job", "-w", 2, "train.py", env=env)
    assert outcome.stdout == [f"[worker-{rank}] ['bystander']" for rank in (0, 1)]
    assert reason in oarlock.describe("job")["not_preloaded"][0]["reason"]


RENEWED = {
    "random": ("import random\nSTATE = random.Random()", "library.STATE.random()"),
    "numpy": ("import numpy\nSTATE = numpy.random.default_rng()", "library.STATE.random()"),
    "uuid": ("import uuid\nSTATE = uuid.uuid4()", "library.STATE"),
    "uuid_in_text": ("import uuid\nSTATE = f'run-{uuid.uuid4().hex}'", "library.STATE"),
    "token": ("import secrets\nSTATE = secrets.token_hex(16)", "library.STATE"),
    "process_key": ("import multiprocessing as mp", "library.mp.current_process().authkey.hex()"),
    "folder": (
        "import tempfile\nSTATE = tempfile.TemporaryDirectory()",
        "os.listdir(library.STATE.name) or library.STATE.name",
    ),
}


@pytest.mark.parametrize("name", RENEWED)
def test_each_task_has_its_own(oarlock, name):
    library, value = RENEWED[name]
    (temporary := oarlock.cwd / "temporary").mkdir()
    env = libraries(oarlock, library) | {"TMPDIR": str(temporary)}
    oarlock.write("train.py", f"import os, library\nprint(library.PID != os.getpid(), {value})")
    lines = []
    for job in "first", "second":
        lines += run_once(oarlock, job, "-w", 3, "train.py", env=env).stdout
    _, is_preloaded, values = zip(*map(str.split, lines), strict=True)
    assert (set(is_preloaded), len(set(values))) == ({"True"}, 6)
    assert not list(temporary.iterdir())


def test_a_generator_with_a_seed_of_its_own_is_left_as_it_is(oarlock):
    env = libraries(oarlock, "import random\nSTATE = random.Random(4)\nSTATE.random()")
    program = "import library\nprint(library.STATE.random())"
    assert compare(oarlock, program, "-w", 2, "train.py", env=env).preloaded == ["library"]
