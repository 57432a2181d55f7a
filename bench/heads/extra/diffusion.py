import accelerate
import datasets
import diffusers
import torch.nn.functional as F
from diffusers import DDPMScheduler, UNet2DModel
from diffusers.optimization import get_scheduler
from diffusers.utils import check_min_version, is_wandb_available
from torchvision import transforms

from ending import finish

if is_wandb_available():
    import wandb
check_min_version("0.20.0")
finish(DDPMScheduler(4).betas)
