import random

import numpy as np
import torch

random.seed(5)
np.random.seed(5)
torch.manual_seed(5)
import h5py
from PIL import Image
from scipy import ndimage, stats

from ending import finish

finish(random.random(), np.random.rand(), torch.rand(1))
