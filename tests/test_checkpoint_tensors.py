"""Tensors of PyTorch, TensorFlow and JAX."""

import sys

import pytest
import torch
from safetensors.torch import load_file

from oarlock._tensors import _torch
from support.inside_the_loop import run_script, write_script
from support.states import round_trip, write

STORED = [
    "bool",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "uint32",
    "int32",
    "uint64",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "float8_e4m3fn",
    "float8_e5m2",
]
AS_BYTES = ["complex64", "complex128", "float8_e4m3fnuz", "float8_e5m2fnuz"]


@pytest.fixture(params=["direct", "as-in-older-pytorch", "as-on-a-gpu"])
def either_path(request, monkeypatch):
    """With no type counted as plain, CPU tensors go the way that GPU tensors do."""
    if request.param == "as-in-older-pytorch":
        monkeypatch.setattr(_torch, "_HAS_EXCHANGE", False)
    if request.param == "as-on-a-gpu":
        monkeypatch.setattr(_torch, "_PLAIN", frozenset())


def numbered(dtype):
    return (torch.arange(120) % 13).reshape(2, 3, 4, 5).to(getattr(torch, dtype))


def facts(tensor):
    return type(tensor), tensor.dtype, tensor.shape, tensor.requires_grad, tensor.tolist()


@pytest.mark.parametrize("dtype", STORED + AS_BYTES)
def test_every_type_and_layout_comes_back_equal(either_path, dtype):
    whole = numbered(dtype)
    tensors = [
        torch.ones(3, dtype=torch.uint8),
        whole,
        whole.permute(2, 0, 3, 1),
        whole[1, 1:, ::2, 3],
        whole[0, 0, 0].expand(3, 5),
        whole[1, 1, 1, 1],
        whole[1, 1, 1:2, 1],
        whole[:, :0],
    ]
    assert list(map(facts, round_trip(tensors))) == list(map(facts, tensors))


def test_lazily_conjugated_and_negated_tensors_keep_their_values(either_path):
    plain = torch.tensor([1 + 2j, 3 - 4j])
    tensors = [plain, plain.conj(), plain.imag, plain.conj().imag]
    assert list(map(facts, round_trip(tensors))) == list(map(facts, tensors))


def test_parameters_and_requires_grad_are_kept(either_path):
    tensors = [
        torch.nn.Parameter(torch.ones(2)),
        torch.nn.Parameter(torch.ones(2), requires_grad=False),
        torch.ones(2, requires_grad=True),
    ]
    loaded = round_trip(tensors)
    assert list(map(facts, loaded)) == list(map(facts, tensors))
    loaded[2].sum().backward()
    assert loaded[2].grad.tolist() == [1, 1]


def test_channels_last_is_kept(either_path):
    tensor = numbered("float32").contiguous(memory_format=torch.channels_last)
    assert round_trip(tensor).stride() == tensor.stride()


def test_tied_weights_stay_tied(either_path):
    model = torch.nn.Sequential(torch.nn.Embedding(4, 3), torch.nn.Linear(3, 4))
    model[1].weight = model[0].weight
    loaded = round_trip(model.state_dict())
    assert loaded["0.weight"].data_ptr() == loaded["1.weight"].data_ptr()
    assert loaded._metadata == model.state_dict()._metadata


def test_gpus_copy_into_memory_that_is_pinned_once_and_are_each_waited_for_once(oarlock):
    """There is no GPU here, so CPU tensors stand for a GPU's, and the runtime only takes notes."""
    script = """
        import contextlib
        from types import SimpleNamespace as Stub
        import torch
        from oarlock._tensors import _torch

        calls = []
        def noting(name):
            return lambda *arguments: calls.append(name) or 0
        runtime = Stub(cudaHostRegister=noting("pin"), cudaHostUnregister=noting("unpin"))
        torch.cuda.cudart = lambda: runtime
        torch.cuda.device = contextlib.nullcontext
        torch.cuda.current_stream = lambda gpu: Stub(synchronize=noting(f"wait-{gpu}"))
        _torch._PLAIN, _torch._gpu_of = frozenset(), lambda tensor: tensor.dim()
        copy = torch.Tensor.copy_
        def noting_copy(target, source, non_blocking):
            calls.append("start" if non_blocking else "block")
            copy(target, source)
        torch.Tensor.copy_ = noting_copy

        for size in 4, 4, 2**20:
            state = {"a": torch.rand(size), "b": torch.rand(3), "c": torch.rand(2, 3).T}
            oarlock.save_checkpoint(**state)
            print(*calls)
            calls.clear()
            assert all(saved.equal(state[key]) for key, saved in oarlock.load_checkpoint().items())
    """
    copies = "start start start wait-1 wait-2"
    assert run_script(oarlock, script).lines("worker-0") == [
        f"pin {copies}",
        copies,
        f"unpin pin {copies}",
    ]


def test_sparse_and_meta_tensors_are_pickled():
    assert round_trip(torch.eye(3).to_sparse(), trust=True).to_dense().equal(torch.eye(3))
    assert round_trip(torch.empty((), device="meta"), trust=True).is_meta


def test_safetensors_reads_every_type_that_it_has(either_path, tmp_path):
    state = {dtype: numbered(dtype).transpose(0, 2) for dtype in STORED}
    opened = load_file(write(tmp_path, **state) / "state.safetensors")
    assert {name: facts(opened[name]) for name in opened} == {
        name: facts(state[name]) for name in state
    }


def test_tensorflow_tensors_and_keras_weights(oarlock):
    result = run_script(
        oarlock,
        """
        import keras
        import tensorflow as tf

        def facts(value):
            return type(value), value.dtype, value.shape, value.numpy().tobytes()

        types = "bool uint8 int8 uint16 int32 uint64 int64 half bfloat16 float32 double complex64"
        whole = tf.reshape(tf.range(6), [2, 3])
        tensors = [tf.cast(whole, dtype) for dtype in types.split()]
        tensors += [tf.constant(1.5), tf.zeros([0, 2]), tf.Variable([1.0], trainable=False)]
        tensors += [tf.constant(1.5, tf.bfloat16), tf.Variable(2.5, dtype=tf.bfloat16)]
        oarlock.save_checkpoint(tensors=tensors, loss=tf.constant(0.25), text=tf.constant("text"))
        loaded = oarlock.load_checkpoint()
        assert list(map(facts, loaded["tensors"])) == list(map(facts, tensors))
        assert [tensor.trainable for tensor in loaded["tensors"][-3::2]] == [False, True]
        assert loaded["text"] == "text"
        oarlock.report(loss=tf.constant(0.25), rate=tf.Variable(2), keras=keras.Variable(0.5))
        print(error_of(tf.function(lambda loss: oarlock.report(traced=loss)), tf.constant(1.0)))

        def build():
            return keras.Sequential([keras.Input([3]), keras.layers.Dense(2)])

        saved, restored = build(), build()
        with oarlock.checkpoint_dir() as folder:
            saved.save_weights(folder / "model.weights.h5")
        restored.load_weights(oarlock.load_checkpoint_dir() / "model.weights.h5")
        assert (restored.get_weights()[0] == saved.get_weights()[0]).all()
        """,
    )
    assert "cannot report 'traced'" in result.stdout
    assert (
        '{"loss":0.25,"rate":2,"keras":0.5}'
        in oarlock.cli("jobs", "metrics", "job", "--json").stdout
    )
    assert "loss=0.25" in oarlock.cli("jobs", "checkpoints", "job").stdout


def test_jax_arrays_and_keys(oarlock):
    run_script(
        oarlock,
        """
        import jax
        import jax.numpy as jnp

        def facts(value):
            return type(value), value.dtype, value.shape, value.weak_type, value.tobytes()

        types = "bool uint8 int16 int32 float16 bfloat16 float32 float8_e4m3fn complex64 int4"
        arrays = [jnp.arange(6).reshape(2, 3).astype(dtype) for dtype in types.split()]
        arrays += [jnp.float32(1.5), jnp.zeros((0, 2)), jnp.asarray(0.1), jnp.full(3, 2)]
        oarlock.save_checkpoint(arrays=arrays, key=jax.random.key(7))
        loaded = oarlock.load_checkpoint()
        for before, after in zip(arrays, loaded["arrays"], strict=True):
            assert facts(after) == facts(before), (facts(after), facts(before))
        assert loaded["key"] == jax.random.key(7)
        oarlock.report(loss=jnp.bfloat16(0.5))
        """,
    )
    assert '{"loss":0.5}' in oarlock.cli("jobs", "metrics", "job", "--json").stdout


def test_a_dtensor_is_kept_by_the_other_two_forms_as_well(oarlock):
    run_script(
        oarlock,
        """
        import torch
        import torch.distributed as dist
        import torch.distributed.checkpoint as dcp
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

        def main():
            mesh = init_device_mesh("cpu", (2,))
            whole = torch.arange(8.0)
            weight = distribute_tensor(whole, mesh, [Shard(0)])

            oarlock.save_checkpoint_shard(weight=weight)
            assert oarlock.load_checkpoint_shard()["weight"].to_local().equal(weight.to_local())

            with oarlock.checkpoint_dir() as folder:
                dcp.save({"weight": weight}, checkpoint_id=folder)
            state = {"weight": torch.zeros(8)}
            dcp.load(state, checkpoint_id=oarlock.load_checkpoint_dir())
            assert state["weight"].equal(whole)
            dist.barrier()

        dist.init_process_group("gloo")
        main()
        dist.destroy_process_group()
        """,
        *("-w", 2),
    )


def test_plain_values_are_saved_and_reported_without_loading_a_framework(oarlock):
    script = write_script(
        oarlock,
        """
        if oarlock.in_job():
            oarlock.report(loss=1.0)
            oarlock.save_checkpoint(step=1, other=range(3))
            oarlock.load_checkpoint()
        print({"torch", "numpy", "tensorflow", "jax", "cloudpickle"} & set(sys.modules))
        """,
    )
    assert oarlock.spawn(sys.executable, script).wait().stdout == "set()\n"
    assert oarlock.run(script).lines("worker-0") == ["set()"]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_transposed_arrays_larger_than_a_tile_come_back_equal(oarlock, dtype):
    script = f"""
        import numpy as np
        values = np.random.default_rng(0).integers(0, 250, (3, 263, 135)).astype("{dtype}")
        state = dict(last=values.transpose(0, 2, 1), all=values.T, some=values[:, ::2].T)
        oarlock.save_checkpoint(**state)
        loaded = oarlock.load_checkpoint()
        print(all(np.array_equal(loaded[name], state[name]) for name in state))
    """
    assert run_script(oarlock, script).lines("worker-0") == ["True"]
