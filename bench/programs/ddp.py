"""An ordinary DistributedDataParallel script, which knows nothing of its launcher."""

import argparse
import itertools
import logging
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

log = logging.getLogger("train")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=1000)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")

    log.info("rank %s has pid %d", os.environ["RANK"], os.getpid())
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    dataset = TensorDataset(torch.randn(4096, 64), torch.randint(10, (4096,)))
    sampler = DistributedSampler(dataset)
    batches = DataLoader(dataset, batch_size=arguments.batch_size, sampler=sampler)
    model = DistributedDataParallel(
        nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=arguments.learning_rate)

    steps = itertools.count(1)
    for epoch in range(arguments.epochs):
        sampler.set_epoch(epoch)
        for inputs, labels in batches:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(inputs), labels)
            loss.backward()
            optimizer.step()
            step = next(steps)
            if dist.get_rank() == 0 and (step == 1 or step % 20 == 0):
                log.info("step %d: loss %.4f", step, loss.item())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
