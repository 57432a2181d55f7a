"""What a rank has summed up in an epoch, which Lightning's checkpoint leaves out."""

from collections.abc import Callable
from typing import Any

import torch
from torchmetrics import Metric

from oarlock._frameworks.patches import Patches

_SUMS = "value", "cumulated_batch_size"


class EpochMetrics:
    def __init__(self, trainer: Any, patches: Patches) -> None:
        self._trainer = trainer
        self._results = trainer.fit_loop.epoch_loop._results
        # Lightning makes each sum when the module first logs to it.
        self._waiting: dict[str, dict[str, Any]] = {}
        patches.wrap(self._results, "update_metrics", self._update)

    def describe(self) -> dict[str, Any]:
        sums = {
            key: {name: getattr(result, name) for name in _SUMS if hasattr(result, name)}
            for key, result in self._results.items()
            if result.is_tensor and result.meta.on_epoch and not result.has_reset
        }
        return {
            "sums": self._waiting | sums,
            "newest": dict(self._trainer._logger_connector._callback_metrics),
            "modules": {
                path: {name: getattr(metric, name) for name in [*metric._defaults, "_update_count"]}
                for path, metric in self._modules().items()
            },
        }

    def resume(self, own: dict[str, Any] | None, first: dict[str, Any]) -> None:
        device = self._trainer.lightning_module.device
        newest = _on(device, (own or first)["newest"])
        self._trainer._logger_connector._callback_metrics.update(newest)
        if own is None:
            return
        self._waiting = dict(own["sums"])
        for path, metric in self._modules().items():
            for name, value in own["modules"].get(path, {}).items():
                setattr(metric, name, _on(metric.device, value))

    def end_epoch(self) -> None:
        self._waiting.clear()

    def _modules(self) -> dict[str, Any]:
        modules = self._trainer.lightning_module.named_modules()
        return {path: module for path, module in modules if isinstance(module, Metric)}

    def _update(self, original: Callable[..., None], key: str, *arguments: Any) -> None:
        for name, value in self._waiting.pop(key, {}).items():
            result = self._results[key]
            setattr(result, name, value.to(getattr(result, name).device))
        original(key, *arguments)


def _on(device: Any, value: Any) -> Any:
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda one: one.to(device), value)
