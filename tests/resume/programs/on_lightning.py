"""With validation within epochs, a plateau scheduler, averaged weights and early stopping."""

import importlib
import os

import torch
import torchmetrics
import trials
from torch.distributed.fsdp import fully_shard

import oarlock
import oarlock.torch
from loaders import LOADERS, Net, Rows, bits_of
from oarlock.lightning import OarlockCallback, last_checkpoint

L = importlib.import_module(os.environ.get("PACKAGE", "lightning.pytorch"))


class Reader:
    """Its state differs by rank, and goes on from one epoch to the next."""

    def __init__(self):
        self.offset = 300 * oarlock.world_rank()

    def __iter__(self):
        for _ in range(3 - self.offset % 3):
            self.offset += 1
            yield {"row": torch.tensor([self.offset]), "noise": torch.zeros(1)}

    def state_dict(self):
        return {"offset": self.offset}

    def load_state_dict(self, state):
        self.offset = state["offset"]


class Model(L.LightningModule):
    def __init__(self, trial):
        super().__init__()
        self.trial = trial
        torch.manual_seed(0)
        self.net = Net()
        self.mean_row = torchmetrics.MeanMetric()
        trials.seed(0 if trial.kind == "weighted" else oarlock.world_rank())

    def configure_model(self):
        if self.trial.kind == "fsdp":
            fully_shard(self.net, mesh=self.device_mesh["data_parallel"])

    def train_dataloader(self):
        kind = self.trial.kind
        if kind == "reader":
            return Reader()
        if kind == "generator":
            return (batch for _ in range(9) for batch in LOADERS["stream"]())
        if kind == "prepared-stream":
            return oarlock.torch.prepare_data_loader(LOADERS["stateful"]())
        return LOADERS.get(kind, LOADERS["sampler" if kind == "reloaded" else "shuffled"])()

    def val_dataloader(self):
        sampler = oarlock.torch.ShardSampler(trials.ROWS, 3, name="validation")
        return torch.utils.data.DataLoader(Rows(), batch_sampler=sampler)

    def on_train_batch_start(self, batch, index):
        if index % self.trainer.accumulate_grad_batches == 0:
            self.trial.before_step(self.global_step)

    def training_step(self, batch, index):
        number = self.trainer.fit_loop.total_batch_idx
        self.trial.note_batch(number, batch["row"], batch["noise"], trials.draw())
        loss = self.net(**batch)
        self.log("loss", loss, on_epoch=True, batch_size=len(batch["row"]), sync_dist=True)
        self.mean_row(batch["row"])
        self.log("mean_row", self.mean_row, on_step=False, on_epoch=True)
        self.log("rate", self.trainer.optimizers[0].param_groups[0]["lr"])
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.net(**batch), batch_size=3, sync_dist=True)
        self.log("val_rows", float(len(batch["row"])), reduce_fx="sum", batch_size=3)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.1)
        # Nothing counts as an improvement, so each of its steps halves the rate.
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(
            optimizer, factor=0.5, patience=0, threshold=1
        )
        schedule = {"scheduler": plateau, "monitor": "loss_epoch"}
        return {"optimizer": optimizer, "lr_scheduler": schedule}


def train(trial):
    kind, ranks = trial.kind, oarlock.world_size()
    callbacks = [OarlockCallback(save_every_n_steps=1)]
    options = {"max_epochs": trials.EPOCHS, "val_check_interval": 2}
    if kind == "fsdp":
        options["strategy"] = L.strategies.ModelParallelStrategy(ranks, 1)
    else:
        callbacks.append(L.callbacks.EMAWeightAveraging(decay=0.5))
    if kind == "early":
        callbacks.append(L.callbacks.EarlyStopping("val_rows", patience=2))
        options["max_epochs"] = 9
    options |= {
        "reloaded": {"reload_dataloaders_every_n_epochs": 1},
        "accumulated": {"accumulate_grad_batches": 2},
        "max-steps": {"max_epochs": None, "max_steps": 5},
        "generator": {"limit_train_batches": 3},
        "bucketed": {"use_distributed_sampler": False},
    }.get(kind, {})
    trainer = L.Trainer(
        accelerator="cpu",
        devices=ranks,
        callbacks=callbacks,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    model = Model(trial)
    trainer.fit(model, ckpt_path=last_checkpoint())
    return [trainer.global_step, trainer.optimizers[0].param_groups[0]["lr"], *bits_of(model)]


trials.run(train)
