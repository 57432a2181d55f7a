"""A Hugging Face Accelerate program, with nothing of Oarlock's in it.

oarlock run --nproc-per-node 2 examples/frameworks/with_accelerate.py
"""

import torch
from accelerate import Accelerator
from points import FEATURES, labelled_points, print_result
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

EPOCHS = 6


def main() -> None:
    accelerator = Accelerator()
    torch.manual_seed(0)
    rows = TensorDataset(*map(torch.from_numpy, labelled_points(256)))
    network = nn.Linear(FEATURES, 2)
    model, optimizer, batches = accelerator.prepare(
        network,
        torch.optim.Adam(network.parameters(), lr=0.05),
        DataLoader(rows, batch_size=16, shuffle=True),
    )
    for _ in range(EPOCHS):
        for points, labels in batches:
            optimizer.zero_grad()
            accelerator.backward(nn.functional.cross_entropy(model(points), labels))
            optimizer.step()
    print(f"steps: {EPOCHS * len(batches)}")

    weights = [tensor.numpy() for tensor in network.cpu().state_dict().values()]
    print_result(weights, lambda points: network(torch.from_numpy(points)).detach().numpy())


if __name__ == "__main__":
    main()
