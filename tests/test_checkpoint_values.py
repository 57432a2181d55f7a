"""What is loaded equals what was saved: Python's own values, and NumPy's."""

import argparse
import collections
import enum
import fractions
import itertools
import json
import math
import subprocess
import sys
import threading

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors import safe_open
from safetensors.numpy import load_file

from oarlock import CheckpointError, read_checkpoint
from support.states import fingerprint, round_trip, write

Point = collections.namedtuple("Point", "x y")
Phase = enum.IntEnum("Phase", "warm_up decay")

# Keys that would collide with the format's own words, or with each other once joined by dots.
AWKWARD = st.sampled_from(["tensor", "dict", "pickle", "__metadata__", "a", "a.a", "0", "", '"\\'])
ATOMS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from([2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 10**400])
    | st.floats()
    | st.text()
    | st.binary()
    | AWKWARD
)
KEYS = ATOMS | st.tuples(ATOMS, ATOMS) | st.frozensets(ATOMS, max_size=2)
SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


@st.composite
def views(draw):
    array = draw(arrays.arrays(arrays.scalar_dtypes(), SHAPES))
    array = array.transpose(draw(st.permutations(range(array.ndim))))
    steps = [slice(None, None, draw(st.sampled_from([1, 1, 2, -1]))) for _ in array.shape]
    return array[(*steps, ...)] if draw(st.booleans()) else array[tuple(steps)]


def containers(children):
    dicts = st.dictionaries(KEYS, children, max_size=4)
    lists = st.lists(children, max_size=4)
    return lists | lists.map(tuple) | dicts | dicts.map(collections.OrderedDict)


STATES = st.recursive(ATOMS | views() | st.sets(KEYS, max_size=3), containers, max_leaves=12)


@seed(1)
@settings(max_examples=400, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(STATES)
def test_any_nested_state_comes_back_equal_without_pickling(state):
    assert fingerprint(round_trip(state)) == fingerprint(state)


@pytest.mark.parametrize("last", [0.5, -0.0, math.nan, 7, -(2**63), 2**63, True, None])
@pytest.mark.parametrize("others", [0.1, 2**63 - 1, False])
def test_long_list_keeps_the_type_of_every_item(others, last):
    state = [others] * 1000 + [last]
    assert fingerprint(round_trip(state)) == fingerprint(state)


def test_long_list_of_numbers_is_stored_as_a_tensor(tmp_path):
    state = {"losses": [0.5] * 1000, "seen": list(range(1000))}
    tensors = load_file(write(tmp_path, **state, few=[0.5]) / "state.safetensors")
    assert {name: tensor.tolist() for name, tensor in tensors.items()} == state


def test_ordered_dict_keeps_its_order_and_attributes():
    state = collections.OrderedDict(a=1, b=2)
    state.move_to_end("a")
    state._metadata = {"": {"version": 2}}
    assert fingerprint(round_trip(state)) == fingerprint(state)


@pytest.mark.parametrize(
    "value",
    [
        Point(1, 2.0),
        Phase.decay,
        collections.Counter("aab"),
        argparse.Namespace(rate=0.1),
        fractions.Fraction(1, 3),
        1 + 2j,
        "lone \udc80 surrogate",
        np.float32,
        np.dtype("f2"),
        np.zeros(2, [("x", "f4"), ("y", "i1")]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_objects_are_pickled_and_need_trust(value):
    assert fingerprint(round_trip(value, trust=True)) == fingerprint(value)
    with pytest.raises(CheckpointError, match=r"'value'.*trust=True"):
        round_trip(value)


def test_function_with_no_name_is_pickled_by_value():
    assert round_trip(lambda step: step * 2, trust=True)(4) == 8


def unaligned():
    return np.frombuffer(bytes(range(33)), "f8", offset=1)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6).astype(ml_dtypes.bfloat16).reshape(2, 3).T,
        np.arange(6).astype(ml_dtypes.float8_e4m3fn),
        np.arange(6).astype(ml_dtypes.float8_e5m2),
        np.array(["one", "three"]),
        np.array([b"one", b"three"]),
        np.broadcast_to(np.arange(3.0), (4, 3)),
        np.array([(1, 2)], [("x", "f4"), ("y", "i1")])["x"],
        unaligned(),
        np.arange(3_000_017, dtype="i4")[1:],
        np.arange(3 * 701 * 1009, dtype="i4").reshape(3, 701, 1009).transpose(2, 0, 1)[::-1, :, 1:],
    ],
    ids=[
        "bfloat16",
        "e4m3",
        "e5m2",
        "text",
        "bytes",
        "broadcast",
        "field",
        "unaligned",
        "large",
        "large-strided",
    ],
)
def test_unusual_arrays_come_back_equal_and_writable(array):
    loaded = round_trip([b"odd", array])[1]
    assert fingerprint(loaded) == fingerprint(array)
    assert loaded.flags.writeable
    assert loaded.flags.aligned


def test_fortran_order_is_kept():
    assert round_trip(np.asfortranarray(np.ones((3, 4)))).flags.f_contiguous


def test_tied_arrays_are_stored_once_and_equal_ones_stay_apart(tmp_path):
    tied = np.ones(4)
    path = write(tmp_path, first=tied, second=tied, equal=tied.copy(), head=tied[:2])
    assert set(load_file(path / "state.safetensors")) == {"first", "equal", "head"}
    state = read_checkpoint(path)
    state["first"] += 1
    assert state["second"].tolist() == [2] * 4
    assert state["equal"].tolist() == [1] * 4
    assert read_checkpoint(path)["first"].tolist() == [1] * 4


def test_array_outlives_the_rest_of_its_checkpoint():
    kept = round_trip([np.full(100_001, index) for index in range(3)])[1]
    assert (kept == 1).all()


def test_safetensors_opens_the_file_and_finds_tensors_by_their_keys(tmp_path):
    model = {"mask": np.array([True, False, True]), "weight": np.arange(6.0).reshape(2, 3).T}
    path = write(tmp_path, model=model, moments={0: [np.float32(0.5)]}, epoch=3)
    tensors = load_file(path / "state.safetensors")
    assert {name: tensor.tolist() for name, tensor in tensors.items()} == {
        "model.mask": [True, False, True],
        "model.weight": [[0, 3], [1, 4], [2, 5]],
        "moments.0.0": 0.5,
    }


def test_value_that_cannot_be_saved_is_named_by_its_key(tmp_path):
    with pytest.raises(TypeError, match=r"cannot save 'loader\.workers\.1', of type lock"):
        write(tmp_path, loader={"workers": [None, threading.Lock()]})
    assert not list(tmp_path.iterdir())


def test_state_that_is_nested_too_deep_is_named_by_its_key(tmp_path):
    deep = []
    for _ in range(101):
        deep = [deep]
    with pytest.raises(ValueError, match=r"cannot save 'history\.0.*nested more than 100"):
        write(tmp_path, history=deep)


def test_plain_values_over_the_limit_are_refused_before_they_are_all_copied(tmp_path):
    """All of them would take 3 TB."""
    with pytest.raises(ValueError, match="limit of 100 MB"):
        write(tmp_path, texts=["x" * 10_000_000] * 300_000)


def test_structure_is_written_as_the_manual_says(tmp_path):
    values = [None, 1, 1.0, 2**64, -math.inf, (), {3}, b"", range(1), np.ones((2, 3)).T]
    path = write(tmp_path, all=values, by_number=collections.OrderedDict({0: np.complex64(1)}))
    with safe_open(path / "state.safetensors", "numpy") as file:
        structure = file.metadata()["oarlock.structure"]
    assert json.loads(structure)["dict"] == [
        "all",
        [
            *(None, 1, 1.0, {"int": "0x10000000000000000"}, {"float": "-inf"}),
            *({"tuple": []}, {"set": [3]}, {"bytes": "all.7"}, {"tensors": [], "object": "all.8"}),
            {"as": "numpy", "order": [1, 0], "tensor": "all.9"},
        ],
        "by_number",
        {"ordered_dict": [0, {"as": "numpy.scalar", "dtype": "<c8", "tensor": "by_number.0"}]},
    ]


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "i8"])
@pytest.mark.parametrize("shape", [(1201, 1033), (3, 67, 5, 41), (700_001, 3), (2, 1, 2)])
def test_arrays_of_every_memory_order_come_back_in_it(shape, dtype):
    """The larger ones span several of the pieces that threads share, and end inside a tile."""
    array = np.random.default_rng(0).integers(250, size=shape).astype(dtype)
    for axes in itertools.permutations(range(len(shape))):
        view = array.transpose(axes)
        loaded, stepped = round_trip([view, view[::-1, ::2]])
        assert np.array_equal(loaded, view)
        assert np.array_equal(stepped, view[::-1, ::2])
        assert loaded.squeeze().strides == view.squeeze().strides


def test_a_framework_that_the_program_has_blocked_is_left_alone(tmp_path):
    program = (
        "import sys, numpy, oarlock; sys.modules['torch'] = None; "
        "path = oarlock._core.write_checkpoint(sys.argv[1], {'x': numpy.ones(2)}); "
        "print(oarlock.read_checkpoint(path)['x'].sum())"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path]) == b"2.0\n"
