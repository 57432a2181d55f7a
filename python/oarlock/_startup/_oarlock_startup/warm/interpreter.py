"""The warm interpreter's loop: preload what the agent asks for, and fork on request."""

from __future__ import annotations

import atexit
import ctypes
import gc
import os
import sys
from collections.abc import Callable


def serve_until_forked(startup_modules: frozenset[str], on_import: Callable[[], None]) -> None:
    """Returns only in a task.

    `startup_modules` are those that a cold start has loaded by now, and `on_import` is called as
    preloaded modules appear.
    """
    # Collections during the imports take time and find little.
    gc.disable()
    users_own, separator, _ = os.environ.pop("LD_PRELOAD").rpartition(":")
    if separator:
        os.environ["LD_PRELOAD"] = users_own
    folder = os.getcwd() if sys.argv[0] == "-m" else os.path.dirname(os.path.realpath(sys.argv[0]))
    # Whatever goes wrong, only a finished task may go on to run the program.
    try:
        from .core import call

        standard = os.path.dirname(os.__file__), folder, *getattr(sys, "stdlib_module_names", ())
        call("open", os.environ.pop("OARLOCK_WARM_FD"), *standard)
        if sys.version_info < (3, 11):  # noqa: UP036 - `--python` may name an older interpreter
            call("refuse", "warm start needs Python 3.11 or later")
        try:
            _serve([] if sys.flags.safe_path else [folder], startup_modules, on_import)
        except Exception as error:
            call("refuse", f"preloading failed: {error!r}")
    except BaseException:
        os._exit(1)
    gc.enable()


def _serve(
    first_folder: list[str], startup_modules: frozenset[str], on_import: Callable[[], None]
) -> None:
    from . import core, leading, observer, task
    from .core import call

    hook_modules = {core.top_level(name) for name in sys.modules.keys() - startup_modules}
    target = sys.orig_argv[-len(sys.argv)]
    # Or what the frozen objects refer to, `__main__` included, would never be finalised.
    atexit.register(gc.unfreeze)
    while True:
        if not call("receive"):
            ctypes.pythonapi.PyOS_BeforeFork()
            if variables := call("fork"):
                ctypes.pythonapi.PyOS_AfterFork_Child()
                return task.become_task(variables, on_import)
            ctypes.pythonapi.PyOS_AfterFork_Parent()
            continue
        sys.orig_argv[len(sys.orig_argv) - len(sys.argv) + 1 :] = call("arguments")
        sys.argv[1:] = call("arguments")
        # Python adds the program's folder only when it starts to run it.
        path, sys.path[:0] = list(sys.path), first_folder
        core.update()
        call("require_unshadowed", *hook_modules)
        if call("begin_head"):
            leading.read_head(target, call("sources"))
        if call("begin_steps"):
            observer.preload()
        sys.path[:] = path
        core.update()
        # The program's folders may appear, or be found from another place, only once it runs.
        for entry in list(sys.path_importer_cache):
            if not call("is_installed", f"{entry}/"):
                del sys.path_importer_cache[entry]
        # A task's collections then skip the preloaded objects, and so do not copy their pages.
        gc.freeze()
        call("answer")
