"""Tells the agent of the exception that ends the program, before Python prints it."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

    from .agent_link import AgentLink

_MOST_TRACEBACK_BYTES = 64 * 1024
_MOST_SUMMARY_BYTES = 1024
_MOST_SUMMARY_LINES = 5
_CUT = b"\n[...]\n"


def report_uncaught_exceptions(agent: AgentLink) -> None:
    previous_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if _ends_the_program(error):
            _report(agent, error, trace)
        previous_hook(kind, error, trace)

    sys.excepthook = hook


def _ends_the_program(error: BaseException) -> bool:
    """Libraries call the hook just to print, and interactive consoles even set `last_value`."""
    outermost = sys._getframe()
    while outermost.f_back is not None:
        outermost = outermost.f_back
    program_is_running = outermost.f_code.co_name in ("<module>", "_run_module_as_main")
    return getattr(sys, "last_value", None) is error and not program_is_running


def _report(agent: AgentLink, error: BaseException, trace: TracebackType | None) -> None:
    import atexit

    # Memory may have run out, or a local file may shadow `traceback`. Python must still print.
    try:
        import traceback

        text = "".join(traceback.format_exception(type(error), error, trace))
        message = {
            "type": "raised",
            "summary": _summary(error),
            "traceback": _shorten(text, _MOST_TRACEBACK_BYTES),
        }
    except Exception:
        return
    _flush_output()
    if agent.tell(message, await_reply=True):
        # PyTorch wraps the hook and prints only after it returns. Exit handlers run newest first,
        # so this one comes after any such printing and before the program's own handlers.
        atexit.register(_announce_printed, agent)


def _announce_printed(agent: AgentLink) -> None:
    _flush_output()
    agent.tell({"type": "traceback_printed"}, await_reply=True)


def _summary(error: BaseException) -> str:
    import traceback

    parts = traceback.format_exception_only(type(error), error)
    # A SyntaxError starts with indented lines that quote the source.
    headline = next(part for part in parts if not part.startswith(" "))
    lines = headline.strip().splitlines()[:_MOST_SUMMARY_LINES]
    return _shorten("\n".join(lines), _MOST_SUMMARY_BYTES)


def _shorten(text: str, most_bytes: int) -> str:
    data = text.encode("utf-8", "backslashreplace")
    if len(data) > most_bytes:
        half = (most_bytes - len(_CUT)) // 2
        data = data[:half] + _CUT + data[-half:]
    return data.decode("utf-8", "ignore")


def _flush_output() -> None:
    import contextlib

    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        # The program may have closed a stream, or replaced it with anything at all.
        with contextlib.suppress(Exception):
            if stream is not None:
                stream.flush()
