import argparse

import torch
from accelerate import Accelerator
from accelerate.logging import get_logger
from accelerate.utils import set_seed
from torch.utils.data import DataLoader
from tqdm.auto import tqdm
from transformers import get_scheduler

from ending import finish

logger = get_logger(__name__)


def main():
    argparse.ArgumentParser().parse_args()
    set_seed(1)
    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters())
    finish(get_scheduler("constant", optimizer).get_last_lr(), torch.rand(1))


if __name__ == "__main__":
    main()
