"""The warm interpreter's conversation with the agent: preload once, then fork on request."""

from __future__ import annotations

import array
import gc
import os
import socket
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

from .. import wire


def serve_until_forked(startup_modules: frozenset[str], on_import: Callable[[], None]) -> None:
    """Returns only in a task.

    `startup_modules` are those that a cold start has loaded by now, and `on_import` is called as
    preloaded modules appear.
    """
    # Whatever goes wrong, only a finished task may go on to run the program.
    try:
        _serve(startup_modules, on_import)
    except (EOFError, ConnectionError):
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _serve(startup_modules: frozenset[str], on_import: Callable[[], None]) -> None:
    # Collections during the imports take time and find little.
    gc.disable()
    agent_pid = os.getppid()
    agent = socket.socket(fileno=int(os.environ.pop("OARLOCK_WARM_FD")))
    agent.set_inheritable(False)
    users_own, separator, _ = os.environ.pop("LD_PRELOAD").rpartition(":")
    if separator:
        os.environ["LD_PRELOAD"] = users_own
    request, _ = wire.receive(agent)
    if sys.version_info < (3, 11):  # noqa: UP036 - `--python` may name an older interpreter
        _refuse(agent, "warm start needs Python 3.11 or later")
    try:
        from .held_imports import HeldImports
        from .preload import Preloader
        from .replay import write_output
        from .task import become_task, before_reading_input
        from .task_imports import TaskImports
    except Exception as error:
        _refuse(agent, f"this Python cannot preload: {error}")

    startup_output = [os.pread(number, os.fstat(number).st_size, 0) for number in (1, 2)]
    task_variables = frozenset(request["task_variables"])
    hook_modules = {name.partition(".")[0] for name in sys.modules.keys() - startup_modules}
    preloader = Preloader(task_variables, hook_modules)
    while True:
        try:
            answer = preloader.prepare(request)
        except Exception as error:
            _refuse(agent, f"preloading failed: {type(error).__name__}: {error}")
        if answer["type"] != "preloaded":
            # The agent ends this process, and temporary files must not outlast it.
            preloader.remove_temporary_files()
        held = HeldImports(preloader.graph, preloader.file_digests)
        wire.send(agent, answer)
        request, channels = wire.receive(agent)
        if request["type"] == "fork":
            if (channel := _fork_tasks(agent, channels)) is not None:
                break
            request, _ = wire.receive(agent)

    unknown = task_variables.difference(os.environ)
    become_task(socket.socket(fileno=channel), agent_pid)
    for number, output in enumerate(startup_output, 1):
        write_output(number, output)
    before_reading_input(TaskImports(held, preloader.plan, unknown, on_import).end_start_up)
    gc.enable()


def _refuse(agent: socket.socket, reason: str) -> NoReturn:
    wire.send(agent, {"type": "preload_refused", "reason": reason})
    os._exit(0)


def _fork_tasks(agent: socket.socket, channels: list[int]) -> int | None:
    """Returns its channel in each task, and None in the warm interpreter.

    The tasks' parent is an intermediate process, whose exit hands them to the agent.
    """
    read_end, write_end = os.pipe()
    intermediate = os.fork()
    if intermediate == 0:
        agent.close()
        os.close(read_end)
        pids = array.array("i")
        for index, channel in enumerate(channels):
            pid = os.fork()
            if pid == 0:
                for descriptor in (write_end, *channels[index + 1 :]):
                    os.close(descriptor)
                return channel
            os.close(channel)
            pids.append(pid)
        os.write(write_end, pids)
        os._exit(0)

    for descriptor in (write_end, *channels):
        os.close(descriptor)
    with open(read_end, "rb") as pipe:
        pids = array.array("i", pipe.read())
    os.waitpid(intermediate, 0)
    if len(pids) != len(channels):
        raise ChildProcessError("could not fork every task")
    wire.send(agent, {"type": "forked", "pids": pids.tolist()})
    return None
