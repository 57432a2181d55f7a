import os
import sys
from pathlib import Path

import hydra
import lightning as L
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from omegaconf import DictConfig, OmegaConf

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))
os.environ["PROJECT_ROOT"] = str(ROOT)
from rich.console import Console
from torchmetrics.classification import Accuracy

from ending import finish

L.seed_everything(3, verbose=False)
finish(hydra.utils.instantiate({"_target_": "torch.nn.Linear"}, 1, 1).weight.item())
