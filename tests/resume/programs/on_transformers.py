"""With logs over two steps, evaluation after each epoch, and early stopping."""

import torch
import trials
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, TrainingArguments

import oarlock
from loaders import Net, Rows, Stream, bits_of, of_datasets
from oarlock.transformers import OarlockCallback, last_checkpoint

STREAMS = {"stream": Stream, "datasets-shuffled": lambda: of_datasets(shuffled=True)}
WORKERS = {"dataloader_num_workers": 2, "dataloader_multiprocessing_context": "fork"}
OPTIONS = {
    "workers": WORKERS,
    "persistent": {**WORKERS, "dataloader_persistent_workers": True},
    "accumulated": {"gradient_accumulation_steps": 2},
    "max-steps": {"max_steps": 5},
    "stream": {"max_steps": 7},
    "datasets-shuffled": {"max_steps": 7},
    "epoch-logs": {"logging_strategy": "epoch"},
    "early": {"num_train_epochs": 9, "metric_for_best_model": "rows"},
    "deepspeed": {
        "deepspeed": {
            "train_micro_batch_size_per_gpu": "auto",
            "gradient_accumulation_steps": "auto",
            "zero_optimization": {"stage": 2},
        }
    },
}


class Model(Net):
    def forward(self, row, noise):
        if self.training:
            self.watcher.note(row, noise)
        loss = super().forward(row, noise)
        return {"loss": loss, "logits": row.float()}


class Watcher(TrainerCallback):
    def __init__(self, trial):
        self.trial = trial

    def on_step_begin(self, args, state, control, **_):
        self.trial.before_step(state.global_step)
        self.step, self.part = state.global_step, 0

    def note(self, rows, noise):
        self.part += 1
        self.trial.note_batch(10 * self.step + self.part, rows, noise, trials.draw())


def train(trial):
    options = {
        "num_train_epochs": trials.EPOCHS,
        "per_device_train_batch_size": trials.BATCH,
        "learning_rate": 0.1,
        "logging_steps": 2,
        "save_steps": 1,
        "eval_strategy": "epoch",
        "label_names": ["row"],
        "use_cpu": True,
        "data_seed": 0,
        "disable_tqdm": True,
        "report_to": [],
        "ddp_find_unused_parameters": False,
    }
    arguments = TrainingArguments(trial.name, **options | OPTIONS.get(trial.kind, {}))
    torch.manual_seed(0)
    model = Model()
    model.watcher = Watcher(trial)
    stoppers = [EarlyStoppingCallback(2)] * (trial.kind == "early")
    trainer = Trainer(
        model,
        arguments,
        train_dataset=STREAMS.get(trial.kind, Rows)(),
        eval_dataset=Rows(),
        compute_metrics=lambda predicted: {"rows": len(predicted.predictions)},
        callbacks=[model.watcher, OarlockCallback(), *stoppers],
    )
    trials.seed(oarlock.world_rank())
    output = trainer.train(resume_from_checkpoint=last_checkpoint())
    return [output.global_step, output.training_loss, *bits_of(model)]


trials.run(train)
