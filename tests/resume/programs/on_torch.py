"""A loop of its own, which peeks at its loader and estimates its loss from it."""

import itertools
import queue
import threading

import torch
import trials

import oarlock
import oarlock.torch
from loaders import LOADERS, Net, bits_of


def on_a_thread(batches):
    taken = queue.Queue()
    thread = threading.Thread(target=lambda: [*map(taken.put, batches), taken.put(None)])
    thread.start()
    # It reads the whole pass ahead.
    thread.join()
    return iter(taken.get, None)


def loader_for(kind):
    if kind == "shard":
        rows = {"row": range(trials.ROWS), "noise": range(trials.ROWS)}
        shard = oarlock.data.from_numpy(rows).random_shuffle_each_window().get_shard("rows")
        return shard.iter_batches(batch_size=trials.BATCH)
    if kind.startswith("sampler"):
        return LOADERS[kind]()
    loader = oarlock.torch.prepare_data_loader(LOADERS.get(kind, LOADERS["shuffled"])())
    return loader.through(on_a_thread) if kind == "prefetched" else loader


def train(trial):
    # The ranks draw their first weights alike, and all else apart.
    torch.manual_seed(0)
    model = oarlock.torch.prepare_model(
        Net(), parallel_strategy="fsdp" if trial.kind == "fsdp" else "ddp"
    )
    trials.seed(oarlock.world_rank())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    network = getattr(model, "module", model)
    loader = loader_for(trial.kind)
    state = oarlock.load_checkpoint(into={"model": network, "optimizer": optimizer})
    epoch, step = (state["epoch"], state["step"]) if state else (0, 0)

    def save():
        states = {"model": network.state_dict(), "optimizer": optimizer.state_dict()}
        oarlock.save_checkpoint(epoch=epoch, step=step, **states)

    next(iter(loader))
    while epoch < trials.EPOCHS:
        for batch in loader:
            trial.before_step(step)
            trial.note_batch(step, batch["row"], batch["noise"], trials.draw())
            optimizer.zero_grad()
            loss = model(torch.as_tensor(batch["row"]), torch.as_tensor(batch["noise"]))
            loss.backward()
            optimizer.step()
            step += 1
            estimate = [int(one["row"][0]) for one in itertools.islice(loader, step % 2 * 2)]
            oarlock.report(loss=loss, estimate=estimate, step=step)
            save()
        epoch += 1
        # So a restart in the next epoch's first step is from the last batch, or from here.
        if epoch == trials.EPOCHS or len(trial.kind) % 2:
            save()
    return bits_of(model)


trials.run(train)
