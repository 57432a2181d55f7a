"""Where functions come from, what they find in a task, and what comes back."""

import atexit
import gzip
import json
import os
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import oarlock as sgd
from support.owner import run_script


def preloaded(oarlock, trainer):
    return oarlock.describe(trainer.name)["attempts"][-1]["start_reason"]


def test_results_are_in_rank_order_and_each_rank_has_its_own_config(owner):
    def train(config):
        return config.pop("epochs"), sgd.world_rank(), sgd.local_rank(), sgd.world_size()

    trainer, config = owner.trainer(11), {"epochs": 3}
    assert trainer.run(train, config) == [(3, rank, rank, 11) for rank in range(11)]
    assert config == {"epochs": 3}
    assert trainer.run(lambda config: config) == [{}] * 11


def test_large_arrays_arrive_whole_and_are_each_ranks_own(owner):
    def train(config):
        config["rows"][0, 0] += 1 + sgd.world_rank()
        return config

    rows = np.arange(300_003.0).reshape(3, -1)
    frozen = np.frombuffer(bytes(range(256)) * 5000, np.uint8)
    config = {"rows": rows, "same": rows, "by column": np.asfortranarray(rows), "frozen": frozen}
    for rank, seen in enumerate(owner.trainer().run(train, config)):
        assert seen["same"] is seen["rows"]
        assert seen["rows"][0, 0] == 1 + rank
        assert np.array_equal(seen["rows"][:, 1:], rows[:, 1:])
        assert np.array_equal(seen["by column"], rows)
        assert np.array_equal(seen["frozen"], frozen)


def test_very_large_result_is_writable_and_outlasts_its_job(owner):
    trainer = owner.trainer(1)
    (result,) = trainer.run(lambda: {"before": 1, "rows": np.arange(9e6), "after": 2})
    trainer.shutdown()
    result["rows"] += 1
    assert (result["before"], result["after"]) == (1, 2)
    assert np.array_equal(result["rows"], np.arange(9e6) + 1)


def test_tensorflow_backend_lists_only_workers(owner):
    configs = owner.trainer().run(lambda: json.loads(os.environ["TF_CONFIG"]))
    assert [config["task"] for config in configs] == [
        {"type": "worker", "index": i} for i in (0, 1)
    ]
    assert list(configs[0]["cluster"]) == ["worker"]


def test_output_goes_to_the_callers_streams(owner, capsys):
    def train():
        os.write(1, "é".encode()[:1])
        time.sleep(0.05)
        os.write(1, "é\n".encode()[1:])
        print("no newline", end="", file=sys.stderr)

    owner.trainer(1).run(train)
    assert capsys.readouterr() == ("[worker-0] é\n", "[worker-0] no newline\n")


def test_result_of_500_mb_comes_back_and_leaves_no_file(owner, oarlock):
    (result,) = owner.trainer(1).run(lambda: b"oarlock!" * (500_000_000 // 8))
    assert (len(result), result[-8:]) == (500_000_000, b"oarlock!")
    assert sum(path.stat().st_size for path in oarlock.home.rglob("*")) < 1_000_000


def test_result_that_cannot_be_pickled_is_named(owner):
    with pytest.raises(TypeError, match=r"result\['lock'\] cannot be pickled"):
        owner.trainer(1).run(lambda: {"loss": 1, "lock": threading.Lock()})


def test_function_of_a_script_sees_what_the_script_sees(oarlock):
    oarlock.write("project/sibling.py", "VALUE = 5")
    oarlock.write("extra/appended.py", "VALUE = 6")
    run_script(
        oarlock,
        """
        import dataclasses, multiprocessing, os, pickle, sys
        import oarlock
        from oarlock import report

        scale = 2

        @dataclasses.dataclass
        class Model:
            weight: int
            def scaled(self):
                return scale * self.weight

        def square(number):
            return number * number

        def train():
            import appended, sibling
            report(loss=1)
            with multiprocessing.get_context("fork").Pool(1) as pool:
                squares = pool.map(square, [appended.VALUE, sibling.VALUE])
            return pickle.loads(pickle.dumps(Model(3))), squares, sys.argv, os.getcwd()

        with oarlock.Trainer("tensorflow") as trainer:
            sys.path.append(os.path.abspath("extra"))
            os.chdir("project")
            (result,) = trainer.run(train)
        assert result == (Model(3), [36, 25], sys.argv, os.getcwd()), result
        scale = 10
        assert Model(1).scaled() == 10
        """,
        "--epochs=3",
        name="project/main.py",
    )


def test_function_of_a_package(oarlock):
    oarlock.write("study/__init__.py", "")
    oarlock.write("study/model.py", "import numpy\ndef size(): return int(numpy.ones(3).sum())")
    oarlock.write("study/loop.py", "def train():\n    from . import model\n    return model.size()")
    oarlock.write(
        "study/__main__.py",
        """
        import oarlock
        from .loop import train
        with oarlock.Trainer("tensorflow", name="study") as trainer:
            print(trainer.run(train))
        """,
    )
    assert oarlock.spawn(sys.executable, "-m", "study").wait().stdout == "[3]\n"
    assert "numpy" in oarlock.describe("study")["start_reason"]


def test_file_in_the_working_folder_does_not_shadow_what_the_script_would_import(oarlock):
    oarlock.write("pickle.py", "raise SystemExit('this folder is not on the path')")
    script = """
        import oarlock
        with oarlock.Trainer("tensorflow", cold_start=True) as trainer:
            print(trainer.run(lambda: 1))
    """
    assert run_script(oarlock, script, name="project/main.py").stdout == "[1]\n"


def test_hook_runs_in_each_fresh_task(owner):
    def hook():
        os.environ["HOOKS"] = os.environ.get("HOOKS", "") + f"{sgd.world_rank()},"

    trainer = owner.trainer(hook=hook)
    for _ in range(2):
        assert trainer.run(lambda: os.environ["HOOKS"]) == ["0,", "1,"]


def test_exception_in_the_hook_is_raised_from_run(owner):
    with pytest.raises(ZeroDivisionError):
        owner.trainer(hook=lambda: 1 / 0).run(lambda: None)


def test_task_finishes_its_work_as_at_any_exit(owner):
    def train(config):
        global plain, zipped
        plain = open("plain", "w")  # noqa: SIM115
        zipped = gzip.open("zipped", "wt")  # noqa: SIM115
        cycle = [open("cycle", "w")]  # noqa: SIM115
        cycle.append(cycle)
        for file in plain, zipped, cycle[0]:
            file.write(config["word"])
        atexit.register(Path("handler").write_text, config["word"])
        threading.Timer(0.1, Path("thread").write_text, [config["word"]]).start()
        if config["word"] == "raises":
            raise ValueError

    def written():
        plain = {Path(name).read_text() for name in ("plain", "cycle", "handler", "thread")}
        return plain | {gzip.decompress(Path("zipped").read_bytes()).decode()}

    trainer = owner.trainer(1)
    trainer.run(train, {"word": "returns"})
    assert written() == {"returns"}
    with pytest.raises(ValueError):
        trainer.run(train, {"word": "raises"})
    assert written() == {"raises"}


def test_child_that_the_function_forks_does_not_answer_for_it(owner):
    def train():
        if os.fork() == 0:
            return "child"
        os.wait()
        return "parent"

    assert owner.trainer(1).run(train) == ["parent"]


def test_later_run_keeps_the_warm_interpreter(owner, oarlock):
    def train():
        import numpy

        return hash("a seed for each interpreter"), numpy.random.random(), os.environ["RANK"]

    trainer = owner.trainer()
    first, second = trainer.run(train)
    assert "numpy" in preloaded(oarlock, trainer)
    assert first[1] != second[1]
    assert trainer.run(lambda: hash("a seed for each interpreter")) == [first[0]] * 2


def configuring_numpy():
    """Returns a function that sets a variable, and one that tells whether NumPy saw it."""

    def configure():
        os.environ["NUMPY_MADVISE_HUGEPAGE"] = "0"

    def was_seen():
        import numpy

        return not numpy._core.multiarray._get_madvise_hugepage()

    return configure, was_seen


def test_hook_can_configure_a_library_before_it_loads(owner):
    configure, was_seen = configuring_numpy()
    assert owner.trainer(1, hook=configure).run(was_seen) == [True]


def test_later_run_can_configure_a_library_that_an_earlier_one_preloaded(owner):
    configure, was_seen = configuring_numpy()
    trainer = owner.trainer(1)
    assert trainer.run(was_seen) == [False]
    assert trainer.run(lambda: configure() or was_seen()) == [True]


def test_module_can_configure_a_library_before_it_loads(owner, oarlock):
    oarlock.write("settings.py", "import os\nos.environ.update(NUMPY_MADVISE_HUGEPAGE='0')")
    _, was_seen = configuring_numpy()

    def train():
        import settings  # noqa: F401

        return was_seen()

    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(oarlock.cwd)
        assert owner.trainer(1).run(train) == [True]
