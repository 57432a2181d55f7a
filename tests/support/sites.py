"""The places where a job can run, behind one interface: `start`, `run` and `start_script`."""

import contextlib
import itertools
import secrets
import sys

from support.network import Host, Network

PORT = 29400
_folders = (f"user{number}" for number in itertools.count())


class Site(contextlib.ExitStack):
    """`front` is where the user sits. Leaving fails if a process is left on any host."""

    def run(self, *args, code=0, **options):
        return self.finish(self.start(*args, **options), code)

    def finish(self, command, code=0):
        result = command.wait()
        assert result.returncode == code, result.stderr[-4000:]
        return result

    def start_script(self, text):
        """The script finds the keywords that say where to run in `where`."""
        self.front.write("site_options.py", f"where = {self.keywords!r}")
        return self.front.spawn(sys.executable, self.front.write("main.py", text))

    def _add_hosts(self, machines, env):
        folder = next(_folders)
        self.hosts = [Host(machine, folder, env) for machine in machines]
        self.front = self.hosts[0]
        for host in self.hosts:
            self.callback(host.close)


class LocalSite(Site):
    def __init__(self, launcher):
        super().__init__()
        self.front, self.hosts, self.keywords = launcher, [launcher], {}

    def start(self, *args, **options):
        return self.front.start(*args, **options)


class HostsSite(Site):
    """Machines that are started by hand. Only node 0 has the program."""

    def __init__(self, count=3):
        super().__init__()
        self.secret = secrets.token_hex(32)
        machines = self.enter_context(Network(count)).machines
        self._add_hosts(machines, {"OARLOCK_SECRET": self.secret})
        self.endpoint = f"{machines[0].address}:{PORT}"
        self.keywords = {"nnodes": count, "node_rank": 0, "rdzv_endpoint": self.endpoint}
        self.nodes = count
        self.others = []

    def start_node(self, rank, *args, on=None, **options):
        place = ("--nnodes", self.nodes, "--node-rank", rank, "--rdzv-endpoint", self.endpoint)
        return self.hosts[rank if on is None else on].start(*place, *args, **options)

    def start(self, *args, **options):
        command = self.start_node(0, *args, **options)
        self.start_others()
        return command

    def start_script(self, text):
        self.start_others()
        return super().start_script(text)

    def start_others(self):
        self.others = [self.start_node(rank) for rank in range(1, self.nodes)]

    def finish(self, command, code=0):
        result = super().finish(command, code)
        assert [other.wait().returncode for other in self.others] == [code] * len(self.others)
        return result


class RaySite(Site):
    """A user on the head. Leaving also fails if anything is still reserved."""

    def __init__(self, cluster):
        super().__init__()
        self.cluster = cluster
        self.callback(cluster.wait_until_idle)
        self._add_hosts(cluster.machines, cluster.env)
        self.keywords = {"engine": "ray", "address": cluster.address, "placement": "spread"}

    def start(self, *args, **options):
        where = [f"--{name}={value}" for name, value in self.keywords.items()]
        return self.front.start(*where, *args, **options)
