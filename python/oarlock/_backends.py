"""The frameworks that a `Trainer` sets up."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TorchConfig:
    """The process group. By default it is Gloo with shared memory, or "nccl" with GPUs."""

    backend: str | None = None
    timeout_s: float = 1800

    def __post_init__(self) -> None:
        if not isinstance(self.backend, str | None):
            raise TypeError(f"backend must be a name such as 'gloo', or None, not {self.backend!r}")
        if not isinstance(self.timeout_s, int | float) or not self.timeout_s > 0:
            raise ValueError(f"timeout_s must be a number above 0, not {self.timeout_s!r}")


@dataclass(frozen=True)
class TensorflowConfig:
    """TensorFlow needs only TF_CONFIG, which every task has."""
