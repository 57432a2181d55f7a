import warnings

warnings.filterwarnings("ignore", category=FutureWarning)
import torch
from lightning.fabric import Fabric
from lightning.fabric.strategies import FSDPStrategy
from lightning.fabric.utilities.throughput import ThroughputMonitor
from torchmetrics.aggregation import RunningMean

from ending import finish

finish(Fabric(accelerator="cpu").world_size, RunningMean(2)(3.0))
