"""Made-up reviews, so that the example needs no download but the model."""

import random

from datasets import Dataset
from omegaconf import DictConfig
from transformers import PreTrainedTokenizerBase

THINGS = ["film", "book", "meal", "hotel", "concert", "journey", "lesson", "game"]
VERDICTS = [["awful", "dull", "poor", "a waste"], ["great", "lovely", "superb", "a delight"]]


def make_reviews(config: DictConfig, tokenizer: PreTrainedTokenizerBase) -> Dataset:
    draw = random.Random(0)
    labels = [draw.randrange(2) for _ in range(config.rows)]
    texts = [f"The {draw.choice(THINGS)} was {draw.choice(VERDICTS[label])}." for label in labels]
    tokens = tokenizer(texts, padding="max_length", max_length=config.length)
    return Dataset.from_dict({**tokens, "labels": labels}).with_format("torch")
