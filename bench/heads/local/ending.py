"""Where a head's training would begin."""

import gc
import os
import signal
import sys
import time
from types import ModuleType


def finish(*results: object) -> None:
    """Prints what the head has computed and cost. The task then dies, if a restart is left."""
    cpu_time = time.process_time()
    print("result:", *results)
    # The collector does not list what a task was forked with.
    own = sum(issubclass(type(item), ModuleType) for item in gc.get_objects())
    print(f"cost: {cpu_time} s, {own} of {len(sys.modules)} modules")
    if os.environ["TORCHELASTIC_RESTART_COUNT"] != os.environ["TORCHELASTIC_MAX_RESTARTS"]:
        os.kill(os.getpid(), signal.SIGKILL)
