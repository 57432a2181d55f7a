"""The program of a task that `Trainer` or `Driver` started: `python -m oarlock._task`."""
