import importlib

import yaml

from ending import finish

CONFIG = yaml.safe_load("{model: torch.nn.Identity, metric: torchmetrics.MeanMetric}")


def build(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)()


finish({role: build(path) for role, path in CONFIG.items()})
