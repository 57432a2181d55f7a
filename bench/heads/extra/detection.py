import cv2

cv2.setNumThreads(0)
import numpy as np
import torch
from loguru import logger
from torchvision.ops import nms

from ending import finish

logger.remove()
finish(cv2.resize(np.eye(2), (1, 1)), nms(torch.ones(1, 4), torch.ones(1), 0.5))
