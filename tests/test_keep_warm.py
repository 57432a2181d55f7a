"""`--keep-warm`: the next launch uses the last one's interpreter, unless anything differs."""

import os
import signal

import pytest

from support.launcher import BINARY
from support.waiting import wait_until
from warm_comparison import install

LIBRARY = "import os\nPID, MODE = os.getpid(), os.environ.get('MODE')"
PROGRAM = """
    import sys
    import library, mine
    print(library.PID)
    print(library.MODE, mine.VALUE, *sys.argv[1:])
"""


@pytest.fixture
def launch(oarlock):
    """Returns the id of the process that imported the library, and what else was printed."""
    oarlock.env |= install(oarlock, {"library.py": LIBRARY})
    oarlock.write("train.py", PROGRAM)
    oarlock.write("mine.py", "VALUE = 1")

    def launch(*arguments, keep="1m", ahead=(), **options):
        flags = ["--keep-warm", keep] if keep else []
        command = oarlock.spawn(*ahead, BINARY, "run", *flags, "train.py", *arguments, **options)
        result = command.wait()
        assert result.returncode == 0, result.stderr
        return result.lines("worker-0")

    yield launch
    oarlock.run("--keep-warm", "0s", "train.py", code=None)


def test_nothing_stays_unless_it_is_asked_for(oarlock, launch):
    assert launch(keep=None)[0] != launch(keep=None)[0]
    oarlock.wait_until_no_process_is_left()


def test_the_interpreter_serves_edited_code_and_other_arguments(oarlock, launch):
    first, _ = launch()
    oarlock.write("mine.py", "VALUE = 'edited'")
    oarlock.write("train.py", PROGRAM + "    print(input())")
    assert launch("--rate=2", input="typed") == [first, "None edited --rate=2", "typed"]


def test_the_variable_stands_for_the_option(launch):
    first, _ = launch(keep=None, env={"OARLOCK_KEEP_WARM": "1m"})
    assert launch(keep=None, env={"OARLOCK_KEEP_WARM": "2m"})[0] == first


def test_it_ends_by_itself(oarlock, launch):
    first, _ = launch(keep="1s")
    assert os.path.exists(f"/proc/{first}")
    oarlock.wait_until_no_process_is_left()


def test_a_job_without_the_option_does_not_use_it(launch):
    assert launch()[0] != launch(keep=None)[0]


def test_another_environment_gets_another(launch):
    launch()
    assert launch(env={"MODE": "fast"})[1] == "fast 1"


@pytest.mark.parametrize(
    "ahead",
    [("prlimit", "--nofile=500"), ("nice", "-n1"), ("sh", "-c", 'umask 057; exec "$@"', "sh")],
    ids=["limit", "priority", "umask"],
)
def test_other_limits_get_another(launch, ahead):
    assert launch()[0] != launch(ahead=ahead)[0]


def test_a_changed_library_is_imported_again(oarlock, launch):
    launch()
    oarlock.write("site-packages/library.py", LIBRARY + "\nMODE = 'upgraded'")
    assert launch()[1] == "upgraded 1"


def test_a_newly_installed_library_is_noticed(oarlock, launch):
    optional = "\ntry:\n    from plugin import MODE\nexcept ImportError:\n    pass"
    oarlock.write("site-packages/library.py", LIBRARY + optional)
    launch()
    oarlock.write("site-packages/plugin.py", "MODE = 'plugged'")
    assert launch()[1] == "plugged 1"


def test_an_editable_install_that_points_elsewhere_gets_another(oarlock, launch):
    oarlock.write("site-packages/project.pth", "/one/checkout")
    first, _ = launch()
    oarlock.write("site-packages/project.pth", "/another/checkout")
    assert launch()[0] != first


def test_a_setting_added_ahead_of_the_import_takes_effect(oarlock, launch):
    launch()
    oarlock.write("train.py", "\n    import os; os.environ['MODE'] = 'set'" + PROGRAM)
    assert launch()[1] == "set 1"


def test_one_that_was_killed_is_replaced(launch):
    first, _ = launch()
    os.kill(int(first), signal.SIGKILL)
    assert launch()[0] != first


def test_two_jobs_at_once_do_not_wait_for_each_other(oarlock, launch):
    waiting = "    import os, time\n    open('began', 'w')\n"
    waiting += "    while sys.argv[1:] and not os.path.exists('go'): time.sleep(0.02)"
    oarlock.write("train.py", PROGRAM + waiting)
    first = oarlock.start("--keep-warm", "1m", "train.py", "wait")
    wait_until((oarlock.cwd / "began").exists, "the first job to begin")
    assert launch()[1] == "None 1"
    oarlock.write("go", "")
    assert first.wait().returncode == 0


def test_a_killed_launcher_leaves_no_task(oarlock, launch):
    program = "import library, os, time\nprint(os.getpid(), 'asleep')\ntime.sleep(600)"
    oarlock.write("train.py", program)
    command = oarlock.start("--keep-warm", "1m", "train.py")
    command.wait_for("asleep\n")
    task = command.stdout.split()[1]
    command.signal(signal.SIGKILL)
    wait_until(lambda: not os.path.exists(f"/proc/{task}"), "the task to end")
    oarlock.write("train.py", PROGRAM)
    assert launch()[1] == "None 1"


def test_other_engines_refuse_it(oarlock):
    oarlock.write("train.py", "")
    result = oarlock.run("--keep-warm", "1m", "--engine", "ray", "train.py", code=2)
    assert "--keep-warm" in result.stderr
