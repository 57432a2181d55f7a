import torch

torch.backends.cuda.matmul.allow_tf32 = True
torch.backends.cudnn.allow_tf32 = True
torch.set_float32_matmul_precision("high")
import numpy as np
import pandas as pd
from sklearn.metrics import f1_score
from torch.utils.tensorboard import SummaryWriter

from ending import finish

finish(f1_score([0, 1], [1, 1]), torch.get_float32_matmul_precision())
