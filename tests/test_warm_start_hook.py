"""What the start-up hook does in every task, warm or cold."""

import sys

import pytest

from warm_comparison import compare, install

STAND_IN_TORCH = "import random\ndefault_generator = random.Random()"


@pytest.mark.parametrize(
    ("code", "visible"),
    [
        ("import torch", "4,5"),
        ("import tensorflow", "5"),
        ("import torch, tensorflow", "4,5"),
        ("import tensorflow, torch", "4,5"),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = '4'\nimport tensorflow", "4"),
    ],
)
def test_tensorflow_alone_sees_only_the_tasks_own_gpus(oarlock, code, visible):
    env = install(oarlock, {"torch.py": STAND_IN_TORCH, "tensorflow.py": ""})
    program = f"import os\n{code}\nprint(os.environ['CUDA_VISIBLE_DEVICES'])"
    env["OARLOCK_GPUS"] = "4,5"
    outcome = compare(oarlock, program, "-w", 2, "--gpus", 1, "train.py", env=env)
    assert outcome.stdout[1] == f"[worker-1] {visible}"


def test_a_rank_that_is_ready_before_rank_0_does_not_back_off(oarlock):
    program = """
        import os, pathlib, sys, time
        import torch.distributed as dist

        rendezvous = sys.modules["torch.distributed.rendezvous"]
        make_store = rendezvous.TCPStore

        def make_store_if_listening(**options):
            print(options["is_master"] or os.path.exists("listening"))
            return make_store(**options)

        rendezvous.TCPStore = make_store_if_listening
        if os.environ["RANK"] == "0":
            time.sleep(0.3)
            pathlib.Path("listening").touch()
        dist.init_process_group("gloo")
        # Rank 0 serves the store, which rank 1 may still need.
        dist.barrier()
        dist.destroy_process_group()
    """
    oarlock.write("train.py", program)
    assert oarlock.run("-w", 2, "train.py").lines("worker-1") == ["True"]


def test_a_watched_module_keeps_its_own_loader(oarlock):
    env = install(oarlock, {"torch/__init__.py": "", "torch/distributed/rendezvous.py": ""})
    program = """
        from torch.distributed import rendezvous
        loader = rendezvous.__loader__
        print(type(loader).__name__, rendezvous.__spec__.loader is loader)
    """
    oarlock.write("train.py", program)
    result = oarlock.run("--cold-start", "train.py", env=env)
    assert result.lines("worker-0") == ["SourceFileLoader True"]


def test_a_watched_module_may_take_a_preloaded_one_while_it_is_imported(oarlock):
    library = "import os, helper\nos.getenv('RANK')\nclass DistributedDataParallel: ..."
    files = {"torch/__init__.py": STAND_IN_TORCH, "torch/nn/parallel/distributed.py": library}
    env = install(oarlock, files | {"helper.py": ""})
    program = """
        from torch.nn.parallel.distributed import DistributedDataParallel
        print(hasattr(DistributedDataParallel, "__del__"))
    """
    assert compare(oarlock, program, env=env).stdout == ["[worker-0] True"]


def test_a_forked_childs_exception_is_not_the_tasks(oarlock):
    program = """
        import numpy, os
        if os.fork() == 0:
            raise ValueError("only the child")
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert "[worker-0] ValueError: only the child" in compare(oarlock, program).stderr


def test_a_console_that_prints_an_exception_does_not_fail_the_job(oarlock):
    program = "import numpy, code\ncode.InteractiveConsole().push('1 / 0')\nprint('went on')"
    assert "ZeroDivisionError" in compare(oarlock, program).stderr[-1]


def test_a_huge_traceback_is_cut_in_the_middle(oarlock):
    oarlock.write("train.py", "raise ValueError('start' + 'é' * 1_000_000 + 'end')")
    report = oarlock.run("train.py", code=1).stderr
    assert "ValueError: starté" in report
    assert "éend" in report
    assert len(report.encode()) < 100_000


def test_the_stock_server_explains_a_missing_cluster(oarlock):
    result = oarlock.spawn(sys.executable, "-m", "oarlock.tensorflow.server").wait()
    assert result.returncode == 1
    assert "TF_CONFIG is not set" in result.stderr


def test_the_stock_server_explains_a_missing_tensorflow(oarlock):
    oarlock.write("tensorflow.py", "raise ModuleNotFoundError(name='tensorflow')")
    result = oarlock.run("-m", "oarlock.tensorflow.server", code=1)
    assert "TensorFlow is not installed" in result.stderr
