from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import torch
import tyro
from torch import nn, optim
from torch.distributions.categorical import Categorical

from ending import finish


@dataclass
class Options:
    environment: str = "CartPole-v1"


if __name__ == "__main__":
    world = gym.make(tyro.cli(Options).environment)
    finish(world.reset(seed=1)[0], optim.Adam(nn.Linear(4, 2).parameters()).defaults["lr"])
