"""The Ray driver of a job's controller, which decides everything and runs this as a program.

It is `__main__`, so Ray sends the actor's code by value, and a node without Oarlock can say so.
"""

import os
import select
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from typing import Any

from oarlock._startup._oarlock_startup import wire

Message = dict[str, Any]

# Ray waits for a group in whole seconds, and takes a fraction of one for none.
_PENDING_INTERVAL = 1
# After this the gang may need the silent node, which may have recovered.
_AVOIDING_TIME = 15.0
# Ray sends no word of a drain, so it is asked for.
_DRAIN_INTERVAL = 1.0
# Ray cannot wait on its own futures and a socket at once.
_WAIT_SLICE = 0.1


class Node:
    """Holds one bundle. The first on each node also keeps that host in the job."""

    def gpus(self) -> list[str]:
        import ray

        return [str(gpu) for gpu in ray.get_gpu_ids()]

    def keep(self, join_order: bytes, has_gpus: bool) -> tuple[int, str]:
        try:
            from oarlock._program import oarlock_program
        except ImportError:
            return 2, f"Oarlock is not installed for {sys.executable}; install it on every node"
        # Ray set these for this actor, and they are not the user's choice for the tasks.
        rays_own = ("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES", "PYTHONBREAKPOINT")
        environment = {name: value for name, value in os.environ.items() if name not in rays_own}
        if not has_gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ""
        # The host leaves the job when this socket closes, however the actor ends.
        ours, theirs = socket.socketpair()
        with ours, theirs, tempfile.TemporaryFile() as errors:
            ours.sendall(join_order)
            code = subprocess.call(
                [oarlock_program(), "host", str(theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                stderr=errors,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            errors.seek(0)
            last_words = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        return code, last_words.removeprefix("oarlock: ")


class Driver:
    def __init__(self, controller: socket.socket) -> None:
        self._controller = controller
        self._round = 0
        self._group: Any = None
        self._actors: list[Any] = []
        # For each node: its address, the actor that keeps it, and whether it has GPUs of ours.
        self._nodes: list[tuple[str, Any, bool]] = []
        self._kept: dict[Any, str] = {}
        # The addresses, by id, of the group's nodes that are not known to be draining.
        self._undrained: dict[str, str] = {}
        self._drains_asked = 0.0

    def serve(self) -> None:
        while order := self._next_order():
            try:
                if order["type"] == "place_group":
                    self._place(order)
                else:
                    self._start_hosts(order["orders"])
            except Exception as error:
                self._fail(error)
        self._withdraw()

    def _next_order(self) -> Message | None:
        while self._kept and not self._interrupted():
            self._watch_hosts()
            self._watch_drains()
        try:
            return dict(wire.receive(self._controller)[0])
        except EOFError:
            return None

    def _interrupted(self) -> bool:
        return bool(select.select([self._controller], [], [], 0)[0])

    def _tell(self, kind: str, **fields: object) -> None:
        wire.send(self._controller, {"type": kind, "round": self._round, **fields})

    def _fail(self, error: Exception, where: str = "") -> None:
        traceback.print_exception(error)
        node_died = any(kind.__name__ == "RayActorError" for kind in type(error).__mro__)
        reason = " ".join(str(error).split())[:1000] or type(error).__name__
        self._tell("ray_failed", reason=f"Ray{where}: {reason}", lasting=not node_died)

    def _withdraw(self) -> None:
        if self._group is not None:
            from ray.util import remove_placement_group

            remove_placement_group(self._group)
        self._group, self._actors, self._nodes, self._kept = None, [], [], {}

    def _silent_nodes(self) -> list[str]:
        """Ray takes a minute or two to give up a frozen node, and would wait on it meanwhile."""
        import ray

        if not self._kept:
            return []
        _, unanswered = ray.wait(list(self._kept), num_returns=len(self._kept), timeout=1)
        addresses = {self._kept[call] for call in unanswered}
        return [node["NodeID"] for node in ray.nodes() if node["NodeManagerAddress"] in addresses]

    def _request_group(self, order: Message, avoiding: list[str]) -> None:
        from ray.util import placement_group

        self._withdraw()
        selector = {"ray.io/node-id": f"!in({','.join(avoiding)})"}
        self._group = placement_group(
            order["bundles"],
            "SPREAD" if order["spread"] else "PACK",
            bundle_label_selector=[selector] * len(order["bundles"]) if avoiding else None,
        )

    def _place(self, order: Message) -> None:
        self._round = order["round"]
        ray = _connect(order["address"])
        silent = self._silent_nodes()
        bundles = order["bundles"]
        self._request_group(order, avoiding=silent)
        avoid_until = time.monotonic() + _AVOIDING_TIME
        while (placed := self._await_group()) is None:
            if self._interrupted():
                return
            if silent and time.monotonic() > avoid_until:
                silent = []
                self._request_group(order, avoiding=silent)
            self._tell_of_room()

        addresses = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
        by_node: dict[str, list[int]] = {}
        for index, node in sorted(placed.items()):
            by_node.setdefault(node, []).append(index)
        # Only an actor that claims a bundle's GPUs is told which they are.
        with_gpus = [index for index, bundle in enumerate(bundles) if "GPU" in bundle]
        needed = {indexes[0] for indexes in by_node.values()}.union(with_gpus)
        actors = {index: self._start_actor(index, bundles[index]) for index in needed}
        asked = [actors[index].gpus.remote() for index in with_gpus]
        while asked and ray.wait(asked, num_returns=len(asked), timeout=_WAIT_SLICE)[1]:
            if self._interrupted():
                return
        gpus = dict(zip(with_gpus, ray.get(asked), strict=True))
        self._undrained = {node: addresses[node] for node in by_node}
        nodes = []
        for node, indexes in by_node.items():
            has_gpus = any(index in gpus for index in indexes)
            self._nodes.append((addresses[node], actors[indexes[0]], has_gpus))
            held = [{"index": index, "gpus": gpus.get(index, [])} for index in indexes]
            nodes.append({"address": addresses[node], "bundles": held})
        self._tell("group_placed", nodes=nodes)

    def _await_group(self) -> dict[int, str] | None:
        """Each bundle's node, or None while some have none."""
        from ray.util import placement_group_table

        if not self._group.wait(_PENDING_INTERVAL):
            return None
        table = placement_group_table(self._group)
        # A node may have died since, and Ray then looks for another for its bundles.
        return table["bundles_to_node_id"] if table["state"] == "CREATED" else None

    def _tell_of_room(self) -> None:
        import ray
        from ray._private.state import available_resources_per_node

        # Ray places nothing on a draining node, yet counts its resources as available.
        draining = _draining_nodes()
        usable = [n for n in ray.nodes() if n["Alive"] and n["NodeID"] not in draining]
        available = available_resources_per_node()
        free: Counter[str] = Counter()
        for node in usable:
            free.update(available.get(node["NodeID"], {}))
        self._tell("group_pending", nodes=[node["Resources"] for node in usable], free=dict(free))

    def _start_actor(self, index: int, bundle: dict[str, float]) -> Any:
        import ray
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        others = {name: bundle[name] for name in bundle.keys() - {"CPU", "GPU", "memory"}}
        options = ray.remote(Node).options(
            num_cpus=bundle.get("CPU", 0),
            num_gpus=bundle.get("GPU", 0),
            memory=bundle.get("memory"),
            resources=others,
            scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, index),
        )
        self._actors.append(options.remote())
        return self._actors[-1]

    def _start_hosts(self, orders: list[Message]) -> None:
        for (address, actor, has_gpus), order in zip(self._nodes, orders, strict=True):
            join_order = wire.pack({**order, "type": "join_order"})
            self._kept[actor.keep.remote(join_order, has_gpus)] = address

    def _watch_hosts(self) -> None:
        import ray

        for ended in ray.wait(list(self._kept), timeout=_WAIT_SLICE)[0]:
            where = f" on {self._kept.pop(ended)}"
            try:
                code, last_words = ray.get(ended)
            except Exception as error:
                self._fail(error, where)
            else:
                reason = f"the host{where} left: {last_words}"
                self._tell("ray_failed", reason=reason, lasting=code == 2, is_rays_word=False)

    def _watch_drains(self) -> None:
        if time.monotonic() - self._drains_asked < _DRAIN_INTERVAL:
            return
        self._drains_asked = time.monotonic()
        for node in self._undrained.keys() & _draining_nodes():
            self._tell("node_draining", address=self._undrained.pop(node))


def _draining_nodes() -> set[str]:
    # There is no public call. Ray's own Train and Data use this one.
    from ray._private.state import state

    return set(state.get_draining_nodes())


def _connect(address: str) -> Any:
    try:
        import ray
    except ImportError:
        raise RuntimeError("it is not installed here; `pip install 'oarlock[ray]'`") from None
    if ray.is_initialized():
        return ray
    host, _, port = address.rpartition(":")
    if port.isdigit():
        # Ray itself would keep trying for many minutes.
        try:
            socket.create_connection((host, int(port)), timeout=5).close()
        except OSError as error:
            raise RuntimeError(f"no cluster answers at {address}: {error}") from None
    ray.init(address=address, log_to_driver=False)
    return ray


if __name__ == "__main__":
    link = socket.socket(fileno=int(sys.argv[1]))
    link.set_inheritable(False)
    Driver(link).serve()
    # The group is gone, and Ray's own shutdown would only keep the user waiting.
    os._exit(0)
