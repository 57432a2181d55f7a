"""Everything that happens in a task's interpreter before the program's first line."""

from __future__ import annotations

import os
import sys

from .agent_link import AgentLink
from .frameworks import adjust_frameworks
from .import_watch import ImportWatch
from .stacks import offer_stacks
from .uncaught import report_uncaught_exceptions

_HOOK_FOLDER = os.path.dirname(os.path.dirname(__file__))


def start() -> None:
    _leave_search_path()
    # The agent's way to keep the working folder off sys.path; the program's own children need not.
    if os.environ.get("PYTHONSAFEPATH") == "oarlock":
        del os.environ["PYTHONSAFEPATH"]
    watch = ImportWatch()
    sys.meta_path.insert(0, watch)
    if "OARLOCK_WARM_FD" in os.environ:
        startup_modules = frozenset(sys.modules)
        from .warm.interpreter import serve_until_forked

        serve_until_forked(startup_modules, watch.notice_loaded_modules)
    offer_stacks()
    agent = AgentLink()
    adjust_frameworks(watch, agent)
    watch.notice_loaded_modules()

    # If there is no other sitecustomize, `site` takes the ImportError to mean just that.
    del sys.modules["sitecustomize"]
    try:
        __import__("sitecustomize")
    finally:
        # Last, because Ubuntu's sitecustomize installs a hook that does not chain.
        report_uncaught_exceptions(agent)


def _leave_search_path() -> None:
    """The program, and any Python that it starts, sees only the user's own PYTHONPATH."""
    sys.path.remove(_HOOK_FOLDER)
    sys.path_importer_cache.pop(_HOOK_FOLDER, None)
    _, separator, users_own = os.environ["PYTHONPATH"].partition(os.pathsep)
    if separator:
        os.environ["PYTHONPATH"] = users_own
    else:
        del os.environ["PYTHONPATH"]
