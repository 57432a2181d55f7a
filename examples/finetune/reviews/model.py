"""The first layers of a pretrained encoder, with LoRA adapters and a new classifier."""

from omegaconf import DictConfig
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForSequenceClassification


def make_model(config: DictConfig) -> PeftModel:
    encoder = AutoModelForSequenceClassification.from_pretrained(
        config.name, num_labels=2, num_hidden_layers=config.layers
    )
    lora = LoraConfig(task_type="SEQ_CLS", r=config.lora_rank, target_modules=["query", "value"])
    return get_peft_model(encoder, lora)
