"""A Lightning program, with nothing of Oarlock's in it.

oarlock run --nproc-per-node 2 examples/frameworks/with_lightning.py
"""

import os

import lightning as L
import torch
from points import FEATURES, labelled_points, print_result
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Linear(FEATURES, 2)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        points, labels = batch
        loss = nn.functional.cross_entropy(self.network(points), labels)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.05)


def main() -> None:
    L.seed_everything(0)
    rows = TensorDataset(*map(torch.from_numpy, labelled_points(256)))
    model = Classifier()
    trainer = L.Trainer(
        # Lightning does not count the processes for itself.
        devices=int(os.environ["LOCAL_WORLD_SIZE"]),
        num_nodes=int(os.environ["GROUP_WORLD_SIZE"]),
        max_epochs=6,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, DataLoader(rows, batch_size=16, shuffle=True))
    print(f"steps: {trainer.global_step}")

    weights = [tensor.numpy() for tensor in model.state_dict().values()]
    print_result(weights, lambda points: model.network(torch.from_numpy(points)).detach().numpy())


if __name__ == "__main__":
    main()
