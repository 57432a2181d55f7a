import sys
from dataclasses import dataclass, field

import datasets
import transformers
from datasets import load_dataset
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoTokenizer,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
)
from transformers.utils import check_min_version
from transformers.utils.versions import require_version

from ending import finish

check_min_version("4.0.0")
require_version("datasets>=2.0")


@dataclass
class Options:
    block_size: int = field(default=8)


finish(HfArgumentParser(Options).parse_args_into_dataclasses(), CONFIG_MAPPING["gpt2"]().n_layer)
