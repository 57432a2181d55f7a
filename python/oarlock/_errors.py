"""The error of a job that a Python program owns."""


class JobError(RuntimeError):
    """A job could not be reserved, or a run failed. The message is the failure report.

    Where a task's exception was the root cause, that is raised instead, with this as its cause.
    """

    __module__ = "oarlock"
