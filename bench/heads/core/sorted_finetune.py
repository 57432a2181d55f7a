import logging

import datasets
import hydra
import torch
import wandb
from peft import LoraConfig
from transformers import AutoModelForCausalLM, Trainer

from ending import finish

log = logging.getLogger(__name__)
torch.optim.AdamW(torch.nn.Linear(1, 1).parameters())
finish(LoraConfig(r=2).r, datasets.Dataset.from_dict({"a": [1, 2]}).shuffle(0)[0])
