"""Warm start: import a program's heavy libraries once, and fork its tasks from the result.

`scan` decides what may be imported ahead of the program, `preload` imports it, `fork_safety` checks
the result and `interpreter` forks it. In each task, `held_imports` hands the libraries over as the
program asks for them.
"""


class ColdStartError(Exception):
    """The job must start cold. The message tells the user why."""
