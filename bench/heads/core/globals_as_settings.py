import math
import os

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
import numpy as np
import torch
from torch.distributed import destroy_process_group, init_process_group
from torch.nn.parallel import DistributedDataParallel as DDP

from ending import finish
from lm.model import Block

width, logs_to_wandb = 4, True
torch.manual_seed(1337)
torch.backends.cuda.matmul.allow_tf32 = True
model = Block(width, width)
optimizer = torch.optim.AdamW(model.parameters())
if logs_to_wandb:
    import wandb
finish(model(torch.ones(width)).tolist())
