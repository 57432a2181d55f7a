"""A Ray driver that keeps the cluster's state in the file that its argument names."""

import json
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    import ray

    ray.init(log_to_driver=False, address=sys.argv[2])
    draft = Path(sys.argv[1]).with_suffix(".draft")
    while True:
        began = time.monotonic()
        groups = [group["state"] for group in ray.util.placement_group_table().values()]
        state = {
            "time": began,
            "groups": sorted(state for state in groups if state != "REMOVED"),
            "cpus": ray.cluster_resources().get("CPU", 0),
            "free_cpus": ray.available_resources().get("CPU", 0),
        }
        draft.write_text(json.dumps(state))
        draft.rename(sys.argv[1])
        time.sleep(0.2)
