from lm.settings import configure

configure()
import tokenizers
from huggingface_hub import constants
from transformers import AutoTokenizer, BertConfig, BertModel

from ending import finish

finish(constants.HF_HUB_DISABLE_TELEMETRY, BertConfig().hidden_size)
