"""Fine-tunes a pretrained model with a Transformers `Trainer`, with nothing of Oarlock's in it.

    oarlock run --nproc-per-node 2 examples/frameworks/with_transformers.py [MODEL]

MODEL is a name on the Hugging Face Hub, or a folder.
"""

import sys

from points import fingerprint
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)

MODEL = sys.argv[1] if len(sys.argv) > 1 else "sentence-transformers/all-MiniLM-L6-v2"

# Only what the model learnt in pretraining can place the held-out words.
ANIMALS = ["dog", "cat", "horse", "wolf", "tiger", "sheep", "bear", "lion", "goat"]
VEHICLES = ["car", "truck", "bus", "train", "van", "taxi", "tram", "tractor", "bicycle"]
SENTENCES = ["I saw a {}.", "Here comes the {}.", "That is my {}.", "Look at this {}."]


def main() -> None:
    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=2)
    model.base_model.embeddings.requires_grad_(False)

    def rows(words: slice) -> list[dict]:
        return [
            {**tokenizer(sentence.format(word)), "label": label}
            for label, kind in enumerate([ANIMALS, VEHICLES])
            for word in kind[words]
            for sentence in SENTENCES
        ]

    arguments = TrainingArguments(
        num_train_epochs=4, learning_rate=2e-4, save_strategy="no", disable_tqdm=True
    )
    trainer = Trainer(model, arguments, train_dataset=rows(slice(6)), processing_class=tokenizer)
    trainer.train()
    print(f"steps: {trainer.state.global_step}")

    scores, labels, _ = trainer.predict(rows(slice(6, None)))
    print(f"weights: {fingerprint(tensor.cpu().numpy() for tensor in model.state_dict().values())}")
    print(f"held-out accuracy: {(scores.argmax(axis=1) == labels).mean():.1%}")


if __name__ == "__main__":
    main()
