"""A Trainer in a real IPython kernel."""

import os
import signal
import sys
import textwrap
from dataclasses import dataclass

import pytest
from jupyter_client import BlockingKernelClient

from support.waiting import TIMEOUT, wait_until

START = """
    import inspect, time
    import oarlock

    class Model:
        weight = 3

    def train(config):
        print("training on", oarlock.world_rank())
        time.sleep(config.get("seconds", 0))
        return Model.weight / config.get("divisor", 1)

    trainer = oarlock.Trainer("tensorflow", 2)
    trainer.start()
"""


@dataclass
class Cell:
    id: str
    stdout: str = ""
    error: dict | None = None


class Kernel:
    def __init__(self, oarlock):
        file = oarlock.cwd / "kernel.json"
        self.command = oarlock.spawn(
            *(sys.executable, "-m", "ipykernel_launcher", "-f", file),
            env={"HOME": str(oarlock.cwd)},
        )
        wait_until(lambda: file.exists() and file.read_text().endswith("}"), "the kernel to start")
        self.client = BlockingKernelClient(connection_file=str(file))
        self.client.load_connection_file()
        self.client.start_channels(hb=False)
        self.client.wait_for_ready(TIMEOUT)

    def start(self, code):
        return Cell(self.client.execute(textwrap.dedent(code), stop_on_error=False))

    def follow(self, cell, until=lambda _cell: False):
        """Takes the cell's own messages, until it is done or the condition holds."""
        while not until(cell):
            message = self.client.get_iopub_msg(timeout=TIMEOUT)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != cell.id:
                continue
            if kind == "stream" and content["name"] == "stdout":
                cell.stdout += content["text"]
            elif kind == "error":
                cell.error = content
            elif kind == "status" and content["execution_state"] == "idle":
                break
        return cell

    def run(self, code):
        return self.follow(self.start(code))

    def start_long_run(self):
        cell = self.start("trainer.run(train, {'seconds': 600})")
        return self.follow(cell, until=lambda cell: cell.stdout.count("training on") == 2)


@pytest.fixture
def kernel(oarlock):
    kernel = Kernel(oarlock)
    assert kernel.run(START).error is None
    yield kernel
    kernel.client.stop_channels()
    kernel.command.signal(signal.SIGKILL)
    kernel.command.wait()


def test_cell_shows_output_results_and_the_failing_line(kernel):
    cell = kernel.run("print(trainer.run(train))")
    assert sorted(cell.stdout.splitlines()) == [
        "[3.0, 3.0]",
        "[worker-0] training on 0",
        "[worker-1] training on 1",
    ]
    redefined = "class Model: weight = 4\nprint(trainer.run(train))"
    assert kernel.run(redefined).stdout.endswith("[4.0, 4.0]\n")
    error = kernel.run("trainer.run(train, {'divisor': 0})").error
    assert error["ename"] == "ZeroDivisionError"
    assert 'return Model.weight / config.get("divisor", 1)' in "".join(error["traceback"])
    source = kernel.run("print(trainer.run(lambda: inspect.getsource(train))[0])").stdout
    assert source.startswith("def train(config):")


def test_interrupt_stops_the_run_and_leaves_the_trainer_usable(kernel):
    cell = kernel.start_long_run()
    # Jupyter signals the kernel's whole process group.
    os.killpg(kernel.command.process.pid, signal.SIGINT)
    assert kernel.follow(cell).error["ename"] == "KeyboardInterrupt"
    assert kernel.run("print(trainer.run(train))").stdout.endswith("[3.0, 3.0]\n")


def test_killed_kernel_leaves_no_task(kernel, oarlock):
    kernel.start_long_run()
    os.killpg(kernel.command.process.pid, signal.SIGKILL)
    oarlock.wait_until_no_process_is_left()
    assert [job["state"] for job in oarlock.jobs()] == ["cancelled"]
