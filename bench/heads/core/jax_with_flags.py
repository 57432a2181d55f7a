import os

os.environ["XLA_FLAGS"] = (
    os.environ.get("XLA_FLAGS", "") + " --xla_force_host_platform_device_count=2"
)
import jax
import jax.numpy as jnp
import numpy as np
from absl import app, logging
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from torch.utils.data import DataLoader

from ending import finish

finish(jax.device_count())
