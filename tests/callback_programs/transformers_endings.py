"""Epochs of five steps that end in the way that is named, with the callback and then without it."""

import faults
import torch
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, TrainingArguments

import oarlock.transformers

# The loss falls, so the first epoch is the best.
BEST = {"load_best_model_at_end": True, "greater_is_better": True}
ENDINGS = {
    "max_steps": {"max_steps": 13},
    "best": {"num_train_epochs": 3, **BEST},
    "early": {"num_train_epochs": 9, "metric_for_best_model": "loss", "greater_is_better": True},
}
ENDING = faults.WANTED[0]


class Model(torch.nn.Linear):
    def forward(self, points, labels):
        return {"loss": (super().forward(points) - 100).square().mean()}


class Faults(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        faults.before_step(state.global_step + 1)


def train(folder, callbacks, checkpoint):
    torch.manual_seed(0)
    model = Model(4, 1)
    rows = [{"points": points, "labels": 0} for points in torch.randn(10, 4)]
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=2,
        learning_rate=0.1,
        lr_scheduler_type="constant",
        eval_strategy="epoch",
        save_strategy="epoch",
        disable_tqdm=True,
        **ENDINGS[ENDING],
    )
    stoppers = [EarlyStoppingCallback(2)] if ENDING == "early" else []
    trainer = Trainer(
        model, arguments, train_dataset=rows, eval_dataset=rows, callbacks=callbacks + stoppers
    )
    trainer.train(resume_from_checkpoint=checkpoint)
    evaluations = [entry["step"] for entry in trainer.state.log_history if "eval_loss" in entry]
    return trainer.state.global_step, evaluations, model.weight.tolist()


callbacks = [oarlock.transformers.OarlockCallback(), Faults()]
result = train("out", callbacks, oarlock.transformers.last_checkpoint())
faults.after_training()
print("broken:", result)
print("unbroken:", train("other", [], None))
