"""What Oarlock adds to PyTorch."""

from oarlock.torch.loader import PreparedLoader, prepare_data_loader
from oarlock.torch.model import get_device, prepare_model
from oarlock.torch.sampler import ShardSampler

__all__ = ["PreparedLoader", "ShardSampler", "get_device", "prepare_data_loader", "prepare_model"]
