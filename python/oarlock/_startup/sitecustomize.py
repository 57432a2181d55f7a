"""Oarlock's start-up hook, which Python finds because the agent puts this folder on PYTHONPATH.

In a warm interpreter this module returns only in the forked tasks. CPython then runs the program
itself, so `__main__`, `sys.argv` and the exit sequence are the real ones.
"""

from _oarlock_startup.start import start  # type: ignore[import-not-found]

start()
