import logging
from contextlib import suppress

import torch
import torchvision.utils
import yaml
from timm import utils
from timm.data import Mixup, create_dataset, create_loader
from timm.loss import LabelSmoothingCrossEntropy
from timm.optim import create_optimizer_v2
from timm.scheduler import create_scheduler_v2

from ending import finish

try:
    from apex import amp
except ImportError:
    amp = None
utils.random_seed(42)
finish(type(create_optimizer_v2(torch.nn.Linear(1, 1), "adamw")), torch.rand(1))
