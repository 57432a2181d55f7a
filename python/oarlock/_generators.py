"""The global random generators of Python, NumPy and PyTorch."""

import itertools
import sys

from oarlock import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any, TypeVar

    Item = TypeVar("Item")

PYTHON, NUMPY, TORCH = NAMES = "random", "numpy.random", "torch"
_CUDA = "cuda"


def derive_seed(*parts: object) -> int:
    """63 bits that depend on the parts' `repr` alone."""
    return int(_core.checksum(repr(parts))[:16], 16) >> 1


def seed_from_states() -> int:
    """Differs as the program's own seeds do, and draws nothing."""
    return derive_seed(describe())


def seed_all(seed: int) -> None:
    for name in imported():
        set_seed(name, seed)


def imported() -> list[str]:
    return [name for name in NAMES if name in sys.modules]


def get_state(name: str) -> "Any":
    module = sys.modules[name]
    if name == PYTHON:
        return module.getstate()
    return module.get_state(legacy=False) if name == NUMPY else module.get_rng_state()


def set_state(name: str, state: "Any") -> None:
    module = sys.modules[name]
    if name == PYTHON:
        module.setstate(state)
    elif name == NUMPY:
        module.set_state(state)
    else:
        module.set_rng_state(state)


def set_seed(name: str, seed: int) -> None:
    """The generators get different seeds, since all three are Mersenne Twisters."""
    module = sys.modules[name]
    if name == PYTHON:
        module.seed(seed)
    elif name == NUMPY:
        module.seed(seed & 0xFFFFFFFF)
    else:
        # Unlike `torch.manual_seed`, this leaves the GPUs' alone.
        module.default_generator.manual_seed(seed >> 31)


class Preserved:
    """A block after which the global generators are as they were before it."""

    def __enter__(self) -> None:
        self._outer = {name: get_state(name) for name in imported()}

    def __exit__(self, *_: object) -> None:
        for name, state in self._outer.items():
            set_state(name, state)


class Private:
    """Blocks in which the global generators give a stream of their own, which goes on from each
    block to the next."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._own: dict[str, Any] = {}
        self._outer: dict[str, Any] = {}

    def __enter__(self) -> None:
        self._outer = {name: _swap(name, self._own.get(name)) for name in imported()}
        for name in self._outer:
            if name not in self._own:
                set_seed(name, self._seed)

    def __exit__(self, *_: object) -> None:
        self._own = {name: _swap(name, outer) for name, outer in self._outer.items()}


def _swap(name: str, state: "Any") -> "Any":
    """With no `state`, the caller must seed the generator."""
    module = sys.modules[name]
    if name == NUMPY:
        # Far quicker than copying its state.
        before = module.get_bit_generator()
        module.set_bit_generator(module.MT19937(0) if state is None else state)
        return before
    before = get_state(name)
    if state is not None:
        set_state(name, state)
    return before


def read_privately(items: "Iterable[Item]", seed: int, skip: int = 0) -> "Iterator[Item]":
    """Gives the same items whatever the loop draws between them, but for the first `skip`."""
    private = Private(seed)
    with private:
        iterator = itertools.islice(items, skip, None)
    while True:
        with private:
            try:
                item = next(iterator)
            except StopIteration:
                return
        yield item


def describe() -> "dict[str, Any]":
    """The states of those that the program has imported, as values that JSON can hold."""
    from array import array

    described: dict[str, Any] = {}
    for name in imported():
        state = get_state(name)
        if name == PYTHON:
            described[name] = [state[0], array("I", state[1]).tobytes().hex(), state[2]]
        elif name == NUMPY:
            described[name] = with_arrays_as_text(state)
        else:
            described[name] = tensor_as_text(state)
    if TORCH in described and (cuda := sys.modules[TORCH].cuda).is_initialized():
        described[_CUDA] = tensor_as_text(cuda.get_rng_state())
    return described


def restore(described: "dict[str, Any]") -> None:
    from array import array

    for name in _import_all(described):
        state = described[name]
        if name == PYTHON:
            state = state[0], tuple(array("I", bytes.fromhex(state[1]))), state[2]
        else:
            state = with_arrays(state) if name == NUMPY else tensor_from(state)
        set_state(name, state)
    if _CUDA in described and TORCH in sys.modules and sys.modules[TORCH].cuda.is_available():
        sys.modules[TORCH].cuda.set_rng_state(tensor_from(described[_CUDA]))


def reseed(names: "Iterable[str]", seed: int) -> None:
    _import_all(names)
    before = get_state(TORCH) if TORCH in sys.modules else None
    seed_all(seed)
    if before is not None:
        # Samplers take their order from `initial_seed()`, so it must stay as on the other ranks.
        set_state(TORCH, sys.modules[TORCH].cat([before[:8], get_state(TORCH)[8:]]))
        sys.modules[TORCH].cuda.manual_seed_all(seed)


def _import_all(names: "Iterable[str]") -> list[str]:
    """NumPy imports its generator at the first draw, which may come after the load."""
    found = []
    for name in set(names).intersection(NAMES):
        try:
            __import__(name)
        except ImportError:
            continue
        found.append(name)
    return found


def tensor_as_text(tensor: "Any") -> str:
    import ctypes

    # Without NumPy, a tensor has no quick way to its bytes.
    return ctypes.string_at(tensor.data_ptr(), tensor.numel()).hex()


def tensor_from(text: str) -> "Any":
    torch = sys.modules[TORCH]
    return torch.frombuffer(bytearray.fromhex(text), dtype=torch.uint8)


def with_arrays_as_text(value: "Any") -> "Any":
    if isinstance(value, dict):
        return {key: with_arrays_as_text(one) for key, one in value.items()}
    return [value.dtype.str, value.tobytes().hex()] if hasattr(value, "dtype") else value


def with_arrays(value: "Any") -> "Any":
    if isinstance(value, dict):
        return {key: with_arrays(one) for key, one in value.items()}
    if isinstance(value, list):
        return sys.modules["numpy"].frombuffer(bytes.fromhex(value[1]), value[0]).copy()
    return value
