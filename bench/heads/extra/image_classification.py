import argparse
import warnings

import torch
import torch.backends.cudnn as cudnn
import torch.multiprocessing as mp
import torch.nn.parallel
import torch.optim
import torch.utils.data.distributed
import torchvision.datasets as datasets
import torchvision.models as models
import torchvision.transforms as transforms

from ending import finish

NAMES = sorted(name for name in vars(models) if name.startswith("resnet"))
parser = argparse.ArgumentParser()
parser.add_argument("--arch", default="resnet18", choices=NAMES)
finish(parser.parse_args().arch, torch.optim.SGD([torch.ones(1)]).defaults["lr"])
