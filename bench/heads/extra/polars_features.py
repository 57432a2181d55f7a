import numpy as np
import polars as pl
import torch
from torch.utils.data import TensorDataset

from ending import finish

rows = pl.DataFrame({"a": [1, 2]}).select(pl.col("a") * 2).to_torch()
finish(rows.tolist(), torch.optim.Adam([torch.ones(1)]).defaults["lr"])
