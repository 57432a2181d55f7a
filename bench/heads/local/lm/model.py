import torch
from torch import nn
from torch.nn import functional as F

HAS_GPU = torch.cuda.is_available()


class Block(nn.Linear):
    def forward(self, rows):
        return F.gelu(super().forward(rows))
