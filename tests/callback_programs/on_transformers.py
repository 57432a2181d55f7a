"""Four epochs of four steps, with the callback and then without it."""

import faults
import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

import oarlock.transformers


class Model(torch.nn.Linear):
    def forward(self, points):
        return {"loss": super().forward(torch.nn.functional.dropout(points)).square().mean()}


class Faults(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        faults.before_step(state.global_step + 1)


def train(callbacks, checkpoint):
    torch.manual_seed(0)
    model = Model(4, 1)
    rows = [{"points": points} for points in torch.randn(8 * oarlock.world_size(), 4)]
    arguments = TrainingArguments(
        per_device_train_batch_size=2,
        num_train_epochs=4,
        learning_rate=0.1,
        logging_steps=1,
        save_steps=4,
        disable_tqdm=True,
        ddp_find_unused_parameters=False,
    )
    trainer = Trainer(model, arguments, train_dataset=rows, callbacks=callbacks)
    # So that the ranks' generators differ, and each needs its own state back.
    torch.manual_seed(oarlock.world_rank())
    trainer.train(resume_from_checkpoint=checkpoint)
    return model.weight.tolist()


resume_from = None if "forget" in faults.WANTED else oarlock.transformers.last_checkpoint()
print("broken:", train([oarlock.transformers.OarlockCallback(), Faults()], resume_from))
print("unbroken:", train([], None))
