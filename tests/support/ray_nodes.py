"""A Ray cluster with token authentication, and one CPU on each machine of a test network."""

import json
import sys
import time
from pathlib import Path

from ray_cluster import private_variables
from support.waiting import wait_until

RAY = (sys.executable, "-m", "ray.scripts.scripts")
SUPPORT = Path(__file__).parent
SINK_PORT = 8000

FOR_A_SMALL_MACHINE = {
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "3000",
    "RAY_raylet_start_wait_time_s": "120",
    "PYTHONUNBUFFERED": "1",
}


class RayNodes:
    """The last node also has two GPUs, which exist only in Ray's books, and a "licence"."""

    def __init__(self, machines, dashboard=False):
        self.machines = machines
        head = machines[0]
        self.address = f"{head.address}:6379"
        for machine in machines:
            variables = private_variables(machine.disk / "home", SINK_PORT)
        self.env = variables | head.env | FOR_A_SMALL_MACHINE
        sink = (sys.executable, "-m", "http.server", "--bind", "127.0.0.1", SINK_PORT)
        head.start_daemon(*sink, env={})
        options = ("--head", "--port=6379", f"--include-dashboard={dashboard}")
        if dashboard:
            options += (f"--dashboard-host={head.address}",)
        self._start(head, RAY, *options).wait_for("Ray runtime started")
        for machine in machines[1:]:
            self.join(machine)
        watch = (sys.executable, "-P", SUPPORT / "ray_watch.py", head.mount / "state", self.address)
        head.start_daemon(*watch, env=self.env)
        self.wait_until_idle()

    def join(self, machine):
        ray = (sys.executable, "-P", SUPPORT / "ray_join.py", machine.address)
        return self._start(machine, ray, f"--address={self.address}")

    def state(self):
        """As it is after this call began."""
        file, asked = self.machines[0].disk / "state", time.monotonic()

        def fresh():
            state = json.loads(file.read_text()) if file.exists() else {"time": 0}
            return state if state.pop("time") > asked else None

        return wait_until(fresh, "the cluster's state")

    def wait_until_idle(self):
        idle = {"groups": [], "cpus": len(self.machines), "free_cpus": len(self.machines)}
        wait_until(lambda: self.state() == idle, "every node to be there, with nothing held")

    def _start(self, machine, ray, *options):
        special = machine is self.machines[-1]
        return machine.start_daemon(
            *(*ray, "start", "--block", "--disable-usage-stats", *options),
            f"--node-ip-address={machine.address}",
            *("--num-cpus=1", f"--num-gpus={2 * special}", f"--memory={2**30}"),
            f"--object-store-memory={80 * 2**20}",
            f"--resources={json.dumps({'TPU': 0, 'licence': int(special)})}",
            env=self.env,
        )
