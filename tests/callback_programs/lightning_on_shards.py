"""Epochs of four batches of a shard or a sampler, which stop early after the third."""

import faults
import lightning as L
import torch
from lightning.pytorch.callbacks import EarlyStopping

import oarlock.lightning
import oarlock.torch


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        faults.before_step(self.global_step + 1)
        print("trained on", int(batch[0][0]))
        return self.layer(batch[0].float()).sum()

    def validation_step(self, batch):
        self.log("rows", len(batch[0]), reduce_fx="sum", batch_size=1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def batches(name):
    if "sampler" not in faults.WANTED:
        return oarlock.data.range(8).get_shard(name).to_torch(batch_size=2)
    rows = torch.utils.data.TensorDataset(torch.arange(8)[:, None])
    sampler = oarlock.torch.ShardSampler(rows, 2, name=name)
    return torch.utils.data.DataLoader(rows, batch_sampler=sampler, num_workers=1)


callbacks = [EarlyStopping("rows", patience=2), oarlock.lightning.OarlockCallback()]
trainer = L.Trainer(max_epochs=9, callbacks=callbacks, enable_progress_bar=False, logger=False)
checkpoint = oarlock.lightning.last_checkpoint()
trainer.fit(Model(), batches("train"), batches("validation"), ckpt_path=checkpoint)
faults.after_training()
