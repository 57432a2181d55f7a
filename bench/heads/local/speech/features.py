import numpy as np
import scipy.signal
import torch


def spectrum(length):
    return torch.from_numpy(scipy.signal.periodogram(np.arange(length))[1])
