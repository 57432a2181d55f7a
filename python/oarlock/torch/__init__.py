"""What Oarlock adds to PyTorch."""

from oarlock.torch.sampler import ShardSampler

__all__ = ["ShardSampler"]
