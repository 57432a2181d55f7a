"""A state is saved as one thing, and loaded into a program's own objects."""

import collections
import dataclasses
from typing import Any

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict

from oarlock import CheckpointError, per_rank, read_checkpoint
from support.states import round_trip, write

Pair = collections.namedtuple("Pair", "held other")


@dataclasses.dataclass
class Holder:
    held: Any


class Tagged(torch.Tensor):
    pass


def test_loaded_optimizer_steps_the_loaded_model_and_each_tensor_is_stored_once(tmp_path):
    model = nn.Linear(3, 1, bias=False)
    model.weight.note = "decays"
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    path = write(tmp_path, weights=model.state_dict(), model=model, optimizer=optimizer)
    stored = load_file(path / "state.safetensors")
    assert [name for name in stored if stored[name].is_floating_point()] == ["weights.weight"]

    state = read_checkpoint(path, trust=True)
    state["model"].weight.sum().backward()
    state["optimizer"].step()
    assert state["model"].weight.equal(model.weight - 1)
    assert state["weights"]["weight"].equal(model.weight - 1)
    assert state["model"].weight.note == "decays"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float8_e4m3fn, torch.uint16])
def test_tensor_of_any_type_comes_back_from_inside_any_object(dtype):
    tensor = torch.tensor([1, 2, 4]).to(dtype)
    holders = [
        Holder(tensor),
        Pair(tensor, 0),
        collections.defaultdict(list, held=tensor),
        tensor.as_subclass(Tagged),
    ]
    holder, pair, mapping, tagged = round_trip(holders, trust=True)
    assert holder.held is pair.held is mapping["held"]
    assert (type(tagged), tagged.dtype, holder.held.dtype) == (Tagged, dtype, dtype)
    assert tagged.tolist() == holder.held.tolist() == [1, 2, 4]


def test_container_that_appears_twice_is_one_and_needs_no_trust():
    shared = {"losses": [1.0]}
    first, (second,), losses = round_trip([shared, (shared,), shared["losses"]])
    assert first is second
    assert first["losses"] is losses == [1.0]


def test_container_that_an_object_holds_or_that_holds_itself_is_one():
    history, loop = [np.ones(2)], []
    loop.append(loop)
    state = round_trip([history, Holder(history), loop, history[0]], trust=True)
    assert state[1].held is state[0]
    assert state[2][0] is state[2]
    assert state[0][0] is state[3]


def test_function_with_no_name_shares_objects_and_leaves_classes_as_they_are():
    holder = Holder(1)
    loaded, get = round_trip([holder, lambda: holder], trust=True)
    assert get() is loaded
    assert type(loaded) is Holder


def test_per_rank_value_is_read_as_a_list_or_by_rank(tmp_path):
    path = write(tmp_path, own=per_rank({"seen": np.arange(2)}), inside=Holder(per_rank(7)))
    assert read_checkpoint(path, trust=True)["own"][0]["seen"].tolist() == [0, 1]
    assert read_checkpoint(path, rank=0, trust=True)["inside"] == Holder(7)
    with pytest.raises(ValueError, match="none for rank 1"):
        read_checkpoint(path, rank=1)


def training(seed, kind=torch.optim.AdamW):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3))
    model.to(memory_format=torch.channels_last)
    optimizer = kind(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler}


def step(parts):
    parts["optimizer"].zero_grad()
    parts["model"](torch.arange(72.0).view(4, 2, 3, 3).sin()).pow(3).sum().backward()
    parts["optimizer"].step()
    parts["scheduler"].step()
    return [value.tolist() for value in parts["model"].state_dict().values()]


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.Adafactor, torch.optim.NAdam])
@pytest.mark.parametrize("as_objects", [False, True], ids=["state-dicts", "objects"])
def test_fresh_objects_are_filled_and_go_on_alike(tmp_path, kind, as_objects):
    saved, fresh = training(0, kind), training(1, kind)
    step(saved)
    state = saved if as_objects else {name: part.state_dict() for name, part in saved.items()}
    path = write(tmp_path, **state, rest=(torch.ones(2), {"epoch": 3}))
    address = fresh["model"][0].weight.data_ptr()
    loaded = read_checkpoint(path, into=fresh, trust=as_objects)
    assert loaded["model"] is fresh["model"]
    assert (loaded["rest"][0].tolist(), loaded["rest"][1]) == ([1, 1], {"epoch": 3})
    assert fresh["model"][0].weight.data_ptr() == address
    assert step(fresh) == step(saved)


class Counting(torch.optim.SGD):
    def step(self):
        self.state["k"] = self.state.get("k", 0) + 1
        self.param_groups[0]["lr"] = 0.1 / self.state["k"]
        super().step()


class Boxed(torch.optim.Adam):
    def state_dict(self):
        return {"inner": super().state_dict()}

    def load_state_dict(self, state):
        super().load_state_dict(state["inner"])


@pytest.mark.parametrize("kind", [Counting, Boxed])
def test_optimizer_gets_back_what_it_keeps_in_its_own_way(tmp_path, kind):
    saved, fresh = training(0, kind), training(1, kind)
    step(saved)
    path = write(tmp_path, **{name: part.state_dict() for name, part in saved.items()})
    read_checkpoint(path, into=fresh)
    assert step(fresh) == step(saved)


def test_layer_that_is_called_module_keeps_its_own_moments(tmp_path):
    def make():
        model = nn.Linear(1, 1, bias=False)
        model.module = nn.Linear(1, 1, bias=False)
        return {"model": model, "optimizer": torch.optim.SGD(model.parameters(), momentum=0.9)}

    saved, fresh = make(), make()
    (saved["model"].weight + 2 * saved["model"].module.weight).backward()
    saved["optimizer"].step()
    model, optimizer = get_state_dict(*saved.values())
    read_checkpoint(write(tmp_path, model=model, optimizer=optimizer), into=fresh)
    moments = [fresh["optimizer"].state[one] for one in fresh["model"].parameters()]
    assert [one["momentum_buffer"].item() for one in moments] == [1, 2]


class Resizing(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.register_buffer("seen", torch.rand(size))

    def _load_from_state_dict(self, state, prefix, *rest):
        self.seen.resize_(state[prefix + "seen"].shape)
        super()._load_from_state_dict(state, prefix, *rest)


def test_lazy_layers_and_sparse_or_resized_buffers_are_filled(tmp_path):
    def make(size):
        model = nn.Sequential(nn.LazyLinear(1), Resizing(size))
        model.register_buffer("edges", (size * torch.eye(2)).to_sparse())
        return {"model": model, "optimizer": torch.optim.Adam(model.parameters())}

    def advance(parts):
        parts["optimizer"].zero_grad()
        parts["model"][0](torch.ones(2)).exp().backward()
        parts["optimizer"].step()
        return [value.to_dense().tolist() for value in parts["model"].state_dict().values()]

    saved, fresh = make(3), make(1)
    advance(saved)
    path = write(tmp_path, **{name: part.state_dict() for name, part in saved.items()})
    read_checkpoint(path, into=fresh, trust=True)
    assert advance(fresh) == advance(saved)


def test_dict_of_plain_values_gets_all_that_was_saved(tmp_path):
    saved = {"best": {"loss": 1.0, "epoch": 3}, "counts": {"a": 5, "b": 1}}
    into = {"best": {"loss": 9.0}, "counts": collections.Counter(a=1)}
    assert read_checkpoint(write(tmp_path, **saved), into=into) == into == saved


def test_dicts_of_tensors_and_arrays_are_filled_in_place(tmp_path):
    grid = torch.arange(6.0).view(2, 3)
    saved = {"a": grid.T, "b": [grid, np.arange(2)], "c": grid * 1j, "rate": 0.1, "more": 1}
    path = write(tmp_path, values=saved, empty={"a": grid})
    a, b = torch.zeros(3, 2), [torch.zeros(2, 3).half(), np.zeros(2)]
    values = {"a": a, "b": b[:], "c": torch.zeros(2, 3, dtype=torch.complex64), "rate": None}
    read_checkpoint(path, into={"values": values, "empty": (empty := {})})
    assert (a.tolist(), b[0].tolist(), b[1].tolist()) == (grid.T.tolist(), grid.tolist(), [0, 1])
    assert (values["c"].equal(grid * 1j), values["rate"], empty["a"].equal(grid)) == (
        True,
        0.1,
        True,
    )


@pytest.mark.parametrize(
    ("other", "error", "words"),
    [
        ({"absent": {}}, CheckpointError, "has no 'absent'; it has 'first', 'model'"),
        (
            {"model": nn.Linear(2, 1)},
            CheckpointError,
            r"'model.weight' was saved with the shape \[1, 1\]",
        ),
        ({"model": nn.Linear(1, 1)}, CheckpointError, "under 'model' has no 'bias'"),
        ({"model": nn.Linear(1, 1, device="meta")}, CheckpointError, "to_empty"),
        ({"model": 3}, TypeError, r"into\['model'\], of type int, cannot be filled"),
    ],
    ids=["key", "shape", "parameter", "meta", "number"],
)
def test_what_does_not_fit_is_named_and_nothing_is_changed(tmp_path, other, error, words):
    path = write(tmp_path, first=torch.ones(1), model=nn.Linear(1, 1, bias=False).state_dict())
    with pytest.raises(error, match=words):
        read_checkpoint(path, into={"first": (first := torch.zeros(1)), **other})
    assert first.item() == 0
