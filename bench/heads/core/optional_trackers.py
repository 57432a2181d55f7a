import numpy as np
import torch

try:
    import wandb
except ImportError:
    wandb = None
try:
    import horovod.torch as hvd
except ImportError:
    hvd = None
try:
    import torch.utils.tensorboard as tensorboard
except ImportError:
    tensorboard = None

from ending import finish

finish(wandb is None, hvd is None, tensorboard is None, torch.cuda.device_count())
