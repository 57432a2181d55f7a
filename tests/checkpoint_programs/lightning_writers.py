"""`async|sharded EPOCHS`: adds 1 to each weight in each step, and is killed once, in epoch 3."""

import os
import signal
import sys
import time

import lightning as L
import torch
from lightning.pytorch.plugins.io import AsyncCheckpointIO, TorchCheckpointIO
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.distributed.fsdp import fully_shard

import oarlock
from oarlock.lightning import OarlockCallback, last_checkpoint

IS_SHARDED = sys.argv[1] == "sharded"


class SlowWriter(TorchCheckpointIO):
    def save_checkpoint(self, *arguments, **keywords):
        time.sleep(0.2)
        super().save_checkpoint(*arguments, **keywords)


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 2, bias=False)
        torch.nn.init.zeros_(self.layer.weight)

    def configure_model(self):
        if IS_SHARDED:
            fully_shard(self.layer, mesh=self.device_mesh["data_parallel"])

    def on_train_start(self):
        print("from", self.global_step)

    def training_step(self, batch):
        if self.global_step == 7 and os.environ["OARLOCK_ATTEMPT"] == "0" and self.global_rank == 0:
            oarlock.wait_for_checkpoint()
            os.kill(os.getpid(), signal.SIGKILL)
        return -self.layer(batch).sum()

    def on_train_end(self):
        weights = self.layer.weight.full_tensor() if IS_SHARDED else self.layer.weight
        print("weights", weights.flatten().tolist())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


if IS_SHARDED:
    strategy = ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1)
    options = {"strategy": strategy, "num_nodes": 2, "use_distributed_sampler": False}
else:
    options = {"plugins": [AsyncCheckpointIO(SlowWriter())]}
trainer = L.Trainer(
    devices=1,
    max_epochs=int(sys.argv[2]),
    callbacks=[OarlockCallback()],
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
    **options,
)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(3, 1)), ckpt_path=last_checkpoint())
