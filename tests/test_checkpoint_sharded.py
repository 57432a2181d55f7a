"""States that are spread over the ranks: DTensors, JAX's arrays and per_rank() values."""

import runpy
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp

from oarlock import CheckpointError, read_checkpoint
from support.inside_the_loop import checkpoint_paths, checkpoints_of, job_folder, run_script

PROGRAMS = Path(__file__).with_name("checkpoint_programs")
MESHES = PROGRAMS / "meshes.py"

MESH = """
    import torch
    import torch.distributed as dist
    from torch.distributed.tensor import DTensor, Partial, Shard, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=gang.rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    def halves(values, placement=Shard(0)):
        return DTensor.from_local(torch.tensor(values).chunk(2)[gang.rank], mesh, [placement])
"""


def check_meshes(oarlock, seed, savers, loaders, count=150):
    def run(mode, ranks):
        result = oarlock.run("-n", "job", "--resume", "-w", ranks, MESHES, mode, seed, count)
        for rank in range(ranks):
            own = rank if rank < savers else None
            assert result.lines(f"worker-{rank}") == [f"wrong [] own {own}"]

    run("save", savers)
    for ranks in loaders:
        run("load", ranks)
    wholes = runpy.run_path(str(MESHES))["wholes"](seed, count)
    state = read_checkpoint(job_folder(oarlock))
    assert state["rank"] == list(range(savers))
    for key, whole in wholes.items():
        assert (state["tensors"][key].dtype, state["tensors"][key].equal(whole)) == (
            whole.dtype,
            True,
        )
    return wholes


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_any_mesh_loads_on_any_other_and_in_pytorchs_own_reader(oarlock):
    wholes = check_meshes(oarlock, seed=1, savers=4, loaders=[3, 6])
    stored = {
        key: one
        for key, one in wholes.items()
        if key[0] == "t" and one.numel() and not one.is_complex()
    }
    state = {f"tensors.{key}": torch.zeros_like(one) for key, one in stored.items()}
    (path,) = checkpoint_paths(oarlock)
    dcp.load(state, storage_reader=dcp.HuggingFaceStorageReader(str(path)), no_dist=True)
    assert [key for key, one in stored.items() if not state[f"tensors.{key}"].equal(one)] == []


@pytest.mark.slow
@pytest.mark.parametrize("savers", [1, 2, 3, 5, 6, 8])
def test_every_number_of_ranks_loads_on_every_other(oarlock, savers):
    check_meshes(oarlock, savers, savers, loaders=[1, 2, 3, 4, 7, 8], count=400)


def test_each_kind_of_parallelism_goes_on_from_another(oarlock):
    last = None
    for ranks, ways in (
        (4, ["hsdp", "tensor", "pipeline", "pipeline"]),
        (3, ["fsdp", "whole", "fsdp"]),
    ):
        result = oarlock.run("-n", "job", "--resume", "-w", ranks, PROGRAMS / "parallel.py", *ways)
        befores = [last, *ways]
        assert result.lines("worker-2") == [
            f"{way} from {befores[n]}" for n, way in enumerate(ways)
        ]
        last = ways[-1]


def test_sharded_tensors_inside_objects_and_mistakes_that_are_not_committed(oarlock):
    script = """
    import collections

    def outcome(**state):
        return error_of(oarlock.save_checkpoint, **state) or error_of(oarlock.wait_for_checkpoint)

    meshes = init_device_mesh("cpu", (2, 1), mesh_dim_names=("stages", "copies"))
    weights = halves([0.0, 1, 2, 3])
    print(outcome(moments=collections.defaultdict(dict, w=weights), tied=[weights, weights]))
    print(outcome(w=halves([0.0, 1], Partial())))
    print(outcome(**{f"w{gang.rank}": weights}))
    own = DTensor.from_local(torch.full([1], gang.rank), meshes["copies"], [Shard(0)])
    print(outcome(w=own))
    state = oarlock.load_checkpoint()
    print(state["moments"]["w"].tolist(), state["tied"][0] is state["moments"]["w"])
    """
    result = run_script(oarlock, MESH + script, "-w", 2, code=1)
    for task in "worker-0", "worker-1":
        fine, partial, untiled, contested, loaded = result.lines(task)
        assert fine == "None"
        assert "ranks 0 and 1 hold different values for the same piece of 'w'" in contested
        assert "cannot save 'w': each rank holds a term" in partial
        assert "pieces of 'w0' hold 2 of its 4 elements" in untiled
        assert loaded == "[0.0, 1.0, 2.0, 3.0] True"
    assert len(checkpoints_of(oarlock, "--verify")) == 1


def test_object_whose_dict_has_another_order_on_each_rank_is_not_mixed(oarlock):
    script = """
    from types import SimpleNamespace

    entries = [("a", halves([0.0, 1])), ("b", halves([2.0, 3]))]
    oarlock.save_checkpoint(average=SimpleNamespace(of=dict(entries[:: 1 - 2 * gang.rank])))
    print({key: one.tolist() for key, one in oarlock.load_checkpoint()["average"].of.items()})
    """
    result = run_script(oarlock, MESH + script, "-w", 2)
    assert result.lines("worker-1") == ["{'a': [0.0, 1.0], 'b': [2.0, 3.0]}"]


def test_only_the_pieces_that_overlap_are_read_and_those_are_verified(oarlock):
    script = """
    weights = halves([1.0] * 1000)
    print(error_of(oarlock.read_checkpoint, sys.argv[1], into={"w": weights}))
    oarlock.save_checkpoint(w=weights)
    """
    run_script(oarlock, MESH + script, "-w", 2, arguments=["absent"])
    (path,) = checkpoint_paths(oarlock)
    file = path / "shard-00001.safetensors"
    file.write_bytes(file.read_bytes()[:-1] + b"!")
    result = run_script(oarlock, MESH + script, "-w", 2, arguments=[path], name="reader")
    assert result.lines("worker-0") == ["None"]
    assert "is damaged: the checksum of 'w' does not match" in result.lines("worker-1")[0]
    file.unlink()
    with pytest.raises(CheckpointError, match=r"shard-00001\.safetensors is missing"):
        read_checkpoint(path)


def test_each_rank_gets_its_own_value_back_after_a_fault(oarlock):
    script = """
        import random
        random.seed(gang.rank)
        state = oarlock.load_checkpoint()
        if state:
            random.setstate(state["random"])
        for step in range(state["step"] if state else 0, 4):
            draw = random.random()
            oarlock.save_checkpoint(step=step + 1, random=oarlock.per_rank(random.getstate()))
            oarlock.wait_for_checkpoint()
            if (gang.attempt, gang.rank, step) == (0, 0, 1):
                die()
        random.seed(gang.rank)
        print(gang.attempt, draw == [random.random() for _ in range(4)][-1])
    """
    result = run_script(oarlock, script, "-w", 2)
    assert result.lines("worker-0") == result.lines("worker-1") == ["1 True"]


def test_rank_that_never_saves_its_pieces_is_named(oarlock):
    script = "gang.rank or oarlock.save_checkpoint(own=oarlock.per_rank(0))"
    result = run_script(oarlock, script, "-w", 2, code=1)
    assert "worker-1 did not make call 1 to save_checkpoint()" in result.stderr
    assert checkpoints_of(oarlock) == []


def test_call_that_only_rank_zero_makes_cannot_pair_the_parts_of_two_steps(oarlock):
    script = """
        gang.rank or oarlock.save_checkpoint(step=0)
        for step in 1, 2, 3:
            error_of(oarlock.save_checkpoint, step=oarlock.per_rank(step))
    """
    result = run_script(oarlock, script, "-w", 2, code=1)
    assert "in call 1 to save_checkpoint(), the state of worker-0 had no sharded" in result.stderr
    assert [read_checkpoint(path) for path in checkpoint_paths(oarlock)] == [{"step": 0}]


def test_call_that_raises_on_one_rank_is_dropped_and_later_ones_line_up(oarlock):
    script = """
        import threading
        for step in 1, 2, 3:
            first = threading.Lock() if (gang.rank, step) == (1, 2) else None
            error_of(oarlock.save_checkpoint, first=first, step=oarlock.per_rank(step))
    """
    run_script(oarlock, script, "-w", 2)
    assert [read_checkpoint(path)["step"] for path in checkpoint_paths(oarlock)] == [[1, 1], [3, 3]]


def test_program_that_would_need_two_forms_after_a_restart_is_refused_at_once(oarlock):
    script = """
        oarlock.load_checkpoint(), oarlock.load_checkpoint_shard()
        oarlock.save_checkpoint(step=1)
        oarlock.save_checkpoint_shard(own=gang.rank)
    """
    assert "oarlock.per_rank(value)" in run_script(oarlock, script, code=1).stderr


def test_jax_tree_is_filled_by_name_and_not_by_position(oarlock):
    script = """
        import dataclasses
        import jax

        @jax.tree_util.register_dataclass
        @dataclasses.dataclass
        class Moments:
            variance: jax.Array
            mean: jax.Array

        zero, one, two = map(jax.numpy.float32, range(3))
        oarlock.save_checkpoint(tree={"mean": one, "variance": two}, other={"a": one, "b": two})
        tree = oarlock.load_checkpoint(into={"tree": Moments(zero, zero)})["tree"]
        print(tree.mean, tree.variance)
        print(error_of(oarlock.load_checkpoint, into={"other": tree}))
    """
    assert run_script(oarlock, script).lines("worker-0") == [
        "1.0 2.0",
        "CheckpointError: the checkpoint has no 'other.variance'",
    ]


def test_jax_arrays_load_on_other_processes_and_shardings(oarlock):
    script = """
        import dataclasses
        import jax
        import numpy as np
        from jax.sharding import Mesh, NamedSharding, PartitionSpec

        jax.config.update("jax_num_cpu_devices", 2)
        jax.distributed.initialize()
        mesh = Mesh(np.array(jax.devices()).reshape(-1, 2), ("rows", "columns"))
        whole = np.arange(72.0, dtype="f4").reshape(12, 6)

        def spread(values, *axes):
            sharding = NamedSharding(mesh, PartitionSpec(*axes))
            return jax.make_array_from_callback(values.shape, sharding, values.__getitem__)

        @jax.tree_util.register_dataclass
        @dataclasses.dataclass
        class Moments:
            first: jax.Array

        layouts = [("rows", "columns"), (None, "rows"), ("columns",), ()]
        targets = [spread(0 * whole, *axes) for axes in reversed(layouts)]
        state = oarlock.load_checkpoint(into={"all": tuple(targets), "tree": Moments(targets[2])})
        if state is None:
            arrays = tuple(spread(whole, *axes) for axes in layouts)
            oarlock.save_checkpoint(all=arrays, tree=Moments(arrays[0]))
        else:
            arrays = [*state["all"], state["tree"].first]
            for target, array in zip([*targets, targets[2]], arrays, strict=True):
                assert array.sharding == target.sharding
                assert all((one.data == whole[one.index]).all() for one in array.addressable_shards)
            print(all((one == whole).all() for one in oarlock.load_checkpoint()["all"]))
    """
    run_script(oarlock, script, "-w", 2, "--framework", "jax")
    assert [one["form"] for one in checkpoints_of(oarlock)] == ["pieces"]
    result = run_script(oarlock, script, "-w", 3, "--framework", "jax", "--resume")
    assert [result.lines(f"worker-{rank}")[-1] for rank in range(3)] == ["True"] * 3
