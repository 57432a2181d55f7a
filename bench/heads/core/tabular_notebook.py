import warnings

import matplotlib

matplotlib.use("Agg")
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

warnings.simplefilter("ignore")
pd.set_option("display.max_columns", 3)
import torch
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

from ending import finish

finish(matplotlib.get_backend(), StandardScaler().fit_transform(pd.DataFrame({"a": [1, 3]})).T)
