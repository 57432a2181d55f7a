import braceexpand
import torch
import webdataset as wds
from PIL import Image
from torch.utils.data import IterableDataset, get_worker_info
from torchvision.transforms import InterpolationMode, RandomResizedCrop

from ending import finish

Image.MAX_IMAGE_PIXELS = None
finish(wds.SimpleShardList("part-{0..2}.tar").urls)
