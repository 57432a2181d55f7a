import importlib.metadata

TORCH_VERSION = importlib.metadata.version("torch")

from .features import spectrum
