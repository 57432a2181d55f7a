"""The warm interpreter's conversation with the agent: preload once, then fork on request."""

from __future__ import annotations

import array
import atexit
import gc
import json
import os
import socket
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

from .. import wire
from . import ColdStartError

_CHANNEL = "OARLOCK_WARM_FD"
# Carries the agent's plan across an exec, when preloading has to start again.
_SECOND_TRY = "OARLOCK_WARM_SECOND_TRY"


def serve_until_forked(
    startup_modules: frozenset[str], exec_search_path: str, on_import: Callable[[], None]
) -> None:
    """Returns only in a task.

    `startup_modules` are those that a cold start has loaded by now, `exec_search_path` is the
    PYTHONPATH that brought the hook in, and `on_import` is called as preloaded modules appear.
    """
    # Whatever goes wrong, only a finished task may go on to run the program.
    try:
        _serve(startup_modules, exec_search_path, on_import)
    except (EOFError, ConnectionError):
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _serve(
    startup_modules: frozenset[str], exec_search_path: str, on_import: Callable[[], None]
) -> None:
    # Collections during the imports take time and find little.
    gc.disable()
    agent_pid = os.getppid()
    exec_environment = {**os.environ, "PYTHONPATH": exec_search_path}
    agent = socket.socket(fileno=int(os.environ.pop(_CHANNEL)))
    agent.set_inheritable(False)
    second_try = os.environ.pop(_SECOND_TRY, None)
    request = json.loads(second_try) if second_try else wire.receive(agent)[0]
    if sys.version_info < (3, 11):  # noqa: UP036 - `--python` may name an older interpreter
        _refuse(agent, "warm start needs Python 3.11 or later")

    from .held_imports import HeldImports
    from .preload import LazyPartError, Plan, Preloader
    from .recording import printed_since, replay
    from .scan import Program
    from .task import become_task

    startup_output = printed_since({1: 0, 2: 0})
    program = Program(sys.orig_argv[-len(sys.argv)], is_module=sys.argv[0] == "-m")
    plan = Plan(
        program, request["preload"], frozenset(request["task_variables"]), request.get("problem")
    )
    try:
        preloader = Preloader(plan, startup_modules)
        description = preloader.run()
    except LazyPartError as error:
        exec_environment[_SECOND_TRY] = json.dumps({**request, "problem": str(error)})
        _start_again(agent, exec_environment)
    except ColdStartError as error:
        _refuse(agent, str(error))
    except Exception as error:
        _refuse(agent, f"preloading failed: {type(error).__name__}: {error}")
    held = HeldImports(preloader.imports, preloader.extras, on_import)
    # A task's collections then skip the preloaded objects, and so do not copy their pages.
    gc.freeze()
    # Or what they refer to, `__main__` included, would never be finalised, nor its files flushed.
    atexit.register(gc.unfreeze)
    wire.send(agent, {"type": "warm_ready", "reason": description})

    channel = None
    while channel is None:
        _, channels = wire.receive(agent)
        if preloader.is_stale():
            wire.send(agent, {"type": "warm_stale"})
            os._exit(0)
        channel = _fork_tasks(agent, channels)
    become_task(socket.socket(fileno=channel), agent_pid, held.modules)
    replay(startup_output)
    held.hand_over()
    gc.enable()


def _refuse(agent: socket.socket, reason: str) -> NoReturn:
    wire.send(agent, {"type": "warm_refused", "reason": reason})
    os._exit(0)


def _start_again(agent: socket.socket, environment: dict[str, str]) -> NoReturn:
    for output in (1, 2):
        os.ftruncate(output, 0)
        os.lseek(output, 0, os.SEEK_SET)
    agent.set_inheritable(True)
    os.execve(sys.executable, sys.orig_argv, environment)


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
