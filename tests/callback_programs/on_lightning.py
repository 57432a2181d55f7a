"""Four epochs of four steps, with the callback and then without it."""

import faults
import lightning as L
import torch

import oarlock.lightning


class Model(L.LightningModule):
    def __init__(self, meets_faults):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(2, 1)
        self.meets_faults = meets_faults

    def on_train_batch_start(self, batch, index):
        if self.meets_faults and index % 2 == 0:
            faults.before_step(self.global_step + 1)

    def training_step(self, batch):
        loss = (self.layer(batch) - self.current_epoch).square().mean()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.1)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


def train(callbacks, checkpoint):
    model = Model(meets_faults=bool(callbacks))
    trainer = L.Trainer(
        devices=2,
        max_epochs=4,
        accumulate_grad_batches=2,
        log_every_n_steps=1,
        callbacks=callbacks,
        use_distributed_sampler=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
    )
    rows = torch.tensor([[row / 8, oarlock.world_rank()] for row in range(8)])
    trainer.fit(model, torch.utils.data.DataLoader(rows), ckpt_path=checkpoint)
    return model.layer.weight.tolist()


resume_from = None if "forget" in faults.WANTED else oarlock.lightning.last_checkpoint()
print("broken:", train([oarlock.lightning.OarlockCallback()], resume_from))
print("unbroken:", train([], None))
