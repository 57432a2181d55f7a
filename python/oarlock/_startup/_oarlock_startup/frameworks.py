"""The places where a task's PyTorch, TensorFlow or JAX is adjusted."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from datetime import timedelta
    from types import ModuleType
    from typing import Any

    from .agent_link import AgentLink
    from .import_watch import ImportWatch

_LONGEST_STORE_WAIT_SECONDS = 10.0


def adjust_frameworks(watch: ImportWatch, agent: AgentLink) -> None:
    watch.after_import("torch.nn.parallel.distributed", _adjust_ddp)
    watch.after_import("torch.distributed.rendezvous", _connect_only_once_the_store_listens)
    watch.after_import("torch.distributed.distributed_c10d", _offer_shared_memory)
    watch.after_import(
        "tensorflow.python.training.server_lib", lambda module: _report_serving(module, agent)
    )
    watch.after_import(
        "tensorflow.python.distribute.collective_all_reduce_strategy", _keep_term_working
    )
    watch.after_import("jax._src.distributed", _leave_term_alone_until_asked)
    watch.after_import("jaxlib.xla_client", _name_the_interface_for_gloo)
    if "TF_CONFIG_FILE" in os.environ:
        watch.after_import("tensorflow", _set_long_tf_config)
    if "OARLOCK_OWN_GPUS" in os.environ:
        visibility = _GpuVisibility()
        watch.after_import("tensorflow", visibility.update)
        watch.after_import("torch", visibility.update)


def _set_long_tf_config(_tensorflow: ModuleType) -> None:
    """Too long for the kernel to pass, but a process may set it for itself."""
    with open(os.environ["TF_CONFIG_FILE"], encoding="utf-8") as file:
        os.environ.setdefault("TF_CONFIG", file.read())


class _GpuVisibility:
    """TensorFlow takes every GPU that it sees, while PyTorch programs pick `cuda:LOCAL_RANK`."""

    def __init__(self) -> None:
        self._own = os.environ["OARLOCK_OWN_GPUS"]
        self._whole_job = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        self._last_set = self._whole_job

    def update(self, _framework: ModuleType) -> None:
        if os.environ.get("CUDA_VISIBLE_DEVICES") == self._last_set:
            self._last_set = self._whole_job if "torch" in sys.modules else self._own
            os.environ["CUDA_VISIBLE_DEVICES"] = self._last_set


def _report_serving(server_lib: ModuleType, agent: AgentLink) -> None:
    import functools
    import threading

    join = server_lib.Server.join

    @functools.wraps(join)
    def report_and_join(server: object) -> None:
        if threading.current_thread() is threading.main_thread():
            agent.tell({"type": "serving"})
        join(server)

    server_lib.Server.join = report_and_join


def _adjust_ddp(parallel: ModuleType) -> None:
    _free_reducer_before_its_group(parallel)
    _settle_buckets_before_the_first_step(parallel)


def _free_reducer_before_its_group(parallel: Any) -> None:
    """A model that outlives `destroy_process_group()` can deadlock when it is freed.

    Its reducer, as the group's last owner, joins Gloo's threads with the GIL held, and they need
    the GIL to let go of a tensor. The model's own reference to the group is dropped without it.
    """

    def free_reducer(model: object) -> None:
        for owner in "logger", "reducer":
            model.__dict__.pop(owner, None)

    if not hasattr(parallel.DistributedDataParallel, "__del__"):
        parallel.DistributedDataParallel.__del__ = free_reducer


def _settle_buckets_before_the_first_step(parallel: Any) -> None:
    """DDP lays its buckets out anew after a process's first step, and the layout decides in which
    order three or more ranks' gradients are added. So a restart would change the last bits.

    The reducer is told that the gradients came in the order of its parameters, and makes its final
    layout at once. It gets them last first, as a backward pass reaches them.
    """
    import functools

    kind = parallel.DistributedDataParallel
    # Before PyTorch 2 the method has other arguments.
    if not hasattr(kind, "_ddp_init_helper") or parallel.torch.__version__.startswith("1."):
        return
    make_reducer, wrap = kind._ddp_init_helper, kind.__init__

    def may_resume(model: Any, parameter: Any) -> bool:
        if model.process_group.size() < 3 or parameter.is_meta:
            return False
        # The ranks must lay them out alike, even if only some have imported it.
        importers = parameter.new_tensor(["oarlock" in sys.modules], dtype=parallel.torch.int32)
        parallel.dist.all_reduce(importers, group=model.process_group)
        return bool(importers.item())

    @functools.wraps(make_reducer)
    def make_settled(
        model: Any, parameters: Any, are_sparse: Any, names: Any, static_graph: bool
    ) -> None:
        # A copy has the answer already, and one rank may make it alone.
        if "_oarlock_settles" not in vars(model):
            is_rebuilt = static_graph or not model.find_unused_parameters
            model._oarlock_settles = is_rebuilt and may_resume(model, parameters[0])
        if not model._oarlock_settles:
            make_reducer(model, parameters, are_sparse, names, static_graph)
            return
        names = {len(parameters) - 1 - index: name for index, name in names.items()}
        make_reducer(model, parameters[::-1], are_sparse[::-1], names, static_graph)
        model.reducer._push_all_rebuilt_params()

    @functools.wraps(wrap)
    def wrap_and_settle(model: Any, *arguments: Any, **options: Any) -> None:
        wrap(model, *arguments, **options)
        if vars(model).get("_oarlock_settles"):
            # A reducer that looks for unused parameters takes an order only once it is static.
            model.reducer._push_all_rebuilt_params()
            # This is a collective, and one rank may make the first forward pass alone.
            model._has_rebuilt_buckets = model.reducer._rebuild_buckets()

    kind._ddp_init_helper, kind.__init__ = make_settled, wrap_and_settle


def _offer_shared_memory(c10d: Any) -> None:
    """Nothing of the backend is loaded until a group wants it."""
    import functools

    make = getattr(c10d, "_new_process_group_helper", None)
    if make is None:
        return

    @functools.wraps(make)
    def make_group(
        size: int, rank: int, ranks: Any, backend: str, *more: Any, **options: Any
    ) -> Any:
        arguments = (size, rank, ranks, backend, *more)
        if "oarlock" not in backend and os.environ.get("OARLOCK_COLLECTIVES") != "shm":
            return make(*arguments, **options)
        from oarlock._collectives.backend import new_group

        return new_group(make, *arguments, **options)

    c10d._new_process_group_helper = make_group


def _keep_term_working(strategies: ModuleType) -> None:
    """MultiWorkerMirroredStrategy only logs SIGTERM, so every stop would last the whole grace."""
    import functools
    import signal
    import threading

    extended = strategies.CollectiveAllReduceExtended
    initialize = getattr(extended, "_initialize_multi_worker", None)
    if initialize is None:
        return

    @functools.wraps(initialize)
    def initialize_and_restore(*arguments: Any, **options: Any) -> None:
        initialize(*arguments, **options)
        # Python knows nothing of TensorFlow's handler, and still names the program's own.
        handler = signal.getsignal(signal.SIGTERM)
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)

    extended._initialize_multi_worker = initialize_and_restore


def _leave_term_alone_until_asked(distributed: ModuleType) -> None:
    """JAX's preemption service takes SIGTERM, so every stop would last the whole grace.

    It starts only when the program first asks it whether to save, as Orbax does.
    """
    start: Any = getattr(distributed.State, "initialize_preemption_sync_manager", None)
    if start is None:
        return

    class Unstarted:
        def __init__(self, state: Any) -> None:
            self._state = state

        def shutdown(self) -> None:
            pass

        def __getattr__(self, name: str) -> Any:
            if self._state.preemption_sync_manager is self:
                self._state.preemption_sync_manager = None
                start(self._state)
            return getattr(self._state.preemption_sync_manager, name)

    def defer(state: Any) -> None:
        state.preemption_sync_manager = Unstarted(state)

    distributed.State.initialize_preemption_sync_manager = defer


def _name_the_interface_for_gloo(xla_client: Any) -> None:
    """JAX ignores the variable and offers what the host's name resolves to, often loopback."""
    import functools

    extension: Any = getattr(xla_client, "_xla", None)
    make = getattr(extension, "make_gloo_tcp_collectives", None)
    if make is None:
        return

    @functools.wraps(make)
    def make_on_interface(
        distributed_client: Any, hostname: str | None = None, interface: str | None = None
    ) -> Any:
        if hostname is None and interface is None:
            interface = os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0] or None
        return make(distributed_client, hostname, interface)

    extension.make_gloo_tcp_collectives = make_on_interface


def _connect_only_once_the_store_listens(rendezvous: Any) -> None:
    """A rank that finds rank 0's port closed sleeps for half a second or more before it retries."""
    import functools

    create_store = getattr(rendezvous, "_create_c10d_store", None)
    if create_store is None:
        return

    @functools.wraps(create_store)
    def wait_and_create_store(
        hostname: str,
        port: int,
        rank: int,
        world_size: int,
        timeout: timedelta,
        *more: Any,
        **options: Any,
    ) -> Any:
        if rank != 0 and 0 < port < 2**16:
            _await_listener(
                hostname, port, min(timeout.total_seconds(), _LONGEST_STORE_WAIT_SECONDS)
            )
        return create_store(hostname, port, rank, world_size, timeout, *more, **options)

    rendezvous._create_c10d_store = wait_and_create_store


def _await_listener(host: str, port: int, seconds: float) -> None:
    """Any trouble but a closed port is left for PyTorch to meet and describe."""
    import socket
    import time

    start = time.monotonic()
    while (waited := time.monotonic() - start) < seconds:
        try:
            # As bytes, the name does not load the IDNA codec, which takes milliseconds.
            socket.create_connection((host.encode(), port), timeout=1).close()  # type: ignore[arg-type]
        except ConnectionRefusedError:
            time.sleep(max(0.001, waited / 100))
        except OSError:
            return
        else:
            return
