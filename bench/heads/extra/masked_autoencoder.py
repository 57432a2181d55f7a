import numpy as np
import timm
import torch

assert timm.__version__ >= "0.9"
import torchvision.transforms.v2 as transforms
from einops import rearrange

import vit
from ending import finish

finish(timm.create_model("tiny_vit").embed_dim, rearrange(torch.ones(2, 3), "a b -> b a").shape)
