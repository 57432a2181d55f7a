"""With a peek before each epoch, and an evaluation after it."""

import torch
import trials
from accelerate import Accelerator, DeepSpeedPlugin

import oarlock.accelerate
from loaders import LOADERS, Net, Rows, bits_of


class Count:
    def __init__(self):
        self.batches = self.steps = 0

    def state_dict(self):
        return vars(self)

    def load_state_dict(self, state):
        vars(self).update(state)


def train(trial):
    options = {"gradient_accumulation_steps": 2 if trial.kind == "accumulated" else 1}
    if trial.kind == "deepspeed":
        options["deepspeed_plugin"] = DeepSpeedPlugin(zero_stage=2)
    accelerator = Accelerator(cpu=trial.kind != "deepspeed", **options)
    torch.manual_seed(0)
    network = Net()
    optimizer = torch.optim.Adam(network.parameters(), lr=0.1)
    model, optimizer, schedule, loader, validation = accelerator.prepare(
        network,
        optimizer,
        torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9),
        LOADERS.get(trial.kind, LOADERS["shuffled"])(),
        torch.utils.data.DataLoader(Rows(), 3),
    )
    count = Count()
    accelerator.register_for_checkpointing(count)
    trials.seed(oarlock.world_rank())
    for epoch in oarlock.accelerate.epochs(accelerator, trials.EPOCHS, save_every_n_steps=1):
        if trial.kind == "peeked":
            next(iter(loader))
        for batch in loader:
            if accelerator.sync_gradients:
                trial.before_step(count.steps)
            trial.note_batch(count.batches, batch["row"], batch["noise"], trials.draw())
            with accelerator.accumulate(model):
                loss = model(**batch)
                accelerator.backward(loss)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            count.batches += 1
            count.steps += accelerator.sync_gradients
            oarlock.report(loss=loss)
        with torch.no_grad():
            oarlock.report(epoch=epoch, val_loss=sum(network(**batch) for batch in validation))
    return bits_of(network)


trials.run(train)
