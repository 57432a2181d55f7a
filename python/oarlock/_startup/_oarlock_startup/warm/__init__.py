"""Warm start: import a program's libraries once, and fork its tasks from the result.

In the warm interpreter, `preload` imports what the agent's record and the program's `leading`
imports call for, while `observer` and `hazards` note what each module depends on and does. The
result is a `graph`. In each task, `task_imports` hands modules over as the program asks for them,
once it has checked what they depended on, and tells the agent what to record.
"""
