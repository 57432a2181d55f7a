"""The data that these examples share, and a way to show that two ranks have the same weights."""

import hashlib
from collections.abc import Callable, Iterable

import numpy as np

FEATURES = 8


def labelled_points(count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Random points, each labelled 0 or 1 by its side of a fixed plane."""
    points = np.random.default_rng(seed).normal(size=(count, FEATURES)).astype(np.float32)
    return points, (points @ np.linspace(-1, 1, FEATURES) > 0).astype(np.int64)


def fingerprint(weights: Iterable[np.ndarray]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in weights)).hexdigest()[:16]


def print_result(
    weights: Iterable[np.ndarray], predict: Callable[[np.ndarray], np.ndarray]
) -> None:
    """`predict` gives two scores for each point."""
    points, labels = labelled_points(1000, seed=1)
    print(f"weights: {fingerprint(weights)}")
    print(f"held-out accuracy: {np.mean(np.argmax(predict(points), axis=1) == labels):.1%}")
