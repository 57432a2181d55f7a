"""A pass over a shard, a sampler or a prepared loader behaves as one over a `DataLoader` does."""

import json

import pytest

from support.inside_the_loop import run_script

TORCH = """
    import itertools, json, random
    import torch
    from torch.utils.data import DataLoader
    from oarlock.torch import ShardSampler, prepare_data_loader

    def rows_of(batches):
        return [row for batch in batches for row in batch.tolist()]

    def say(**values):
        print(json.dumps(values))
"""


def said(result, task="worker-0"):
    return {key: one for line in result.lines(task) for key, one in json.loads(line).items()}


def test_zip_peeks_and_loaders_made_anew_give_whole_passes(oarlock):
    script = """
    def sampled(rows, name):
        return DataLoader(range(rows), batch_sampler=ShardSampler(rows, 2, shuffle=True, name=name))

    def prepared(rows, name):
        return prepare_data_loader(DataLoader(range(rows), 2, shuffle=True))

    for make in sampled, prepared:
        long, short, train = make(12, "long"), make(8, "short"), make(20, "train")
        zipped = [sum(1 for _ in zip(long, short)) for _ in range(4)]
        next(iter(train))
        trained = []
        for step, batch in enumerate(train):
            trained += batch.tolist()
            if step == 2:
                estimate = rows_of(itertools.islice(train, 4))
        anew = [rows_of(make(6, "anew")) for _ in range(3)]
        say(**{make.__name__: [zipped, sorted(trained), len(estimate), anew]})
    """
    found = said(run_script(oarlock, TORCH + script))
    for zipped, trained, estimated, anew in found["sampled"], found["prepared"]:
        assert (zipped, trained, estimated) == ([4] * 4, [*range(20)], 8)
        assert [sorted(epoch) for epoch in anew] == [[*range(6)]] * 3
        assert len(set(map(tuple, anew))) == 3


def test_a_loop_that_takes_len_batches_has_no_empty_epoch_after_a_restart(oarlock):
    script = """
        state = oarlock.load_checkpoint()
        batches = oarlock.data.range(8).get_shard("rows").iter_batches(batch_size=2)
        for epoch in range(state["epoch"] if state else 0, 3):
            print(sum(len(batch["value"]) for _, batch in zip(range(len(batches)), batches)))
            oarlock.save_checkpoint(epoch=epoch + 1)
            if not state:
                die()
    """
    assert run_script(oarlock, script).lines("worker-0") == ["8"] * 3


def test_an_evaluation_before_the_loop_does_not_take_the_resumed_pass(oarlock):
    script = """
        state = oarlock.load_checkpoint()
        batches = oarlock.data.range(8).get_shard("rows").iter_batches(batch_size=1)
        for _ in zip(range(3), batches):
            pass
        for batch in batches:
            print(batch["value"][0])
            oarlock.save_checkpoint()
            if batch["value"][0] in (1, 3):
                die()
    """
    assert run_script(oarlock, script).lines("worker-0") == list("01234567")


def test_a_loop_that_is_taken_for_a_missing_peek_is_refused(oarlock):
    script = """
        state = oarlock.load_checkpoint()
        batches = oarlock.data.range(3).get_shard("rows").iter_batches(batch_size=1)
        if not state:
            next(iter(batches))
        for batch in batches:
            oarlock.save_checkpoint(is_saved=True)
            if batch["value"][0] == 2 and not state:
                die()
    """
    assert "make that peek in every attempt" in run_script(oarlock, script, code=1).stderr


def test_a_sampler_that_repeats_resumes_behind_its_workers(oarlock):
    script = """
    class Repeat:
        def __init__(self, sampler):
            self.sampler = sampler

        def __iter__(self):
            while True:
                yield from self.sampler

    seen = (oarlock.load_checkpoint() or {"seen": []})["seen"]
    endless = Repeat(ShardSampler(6, 2))
    for batch in DataLoader(range(6), batch_sampler=endless, num_workers=1, prefetch_factor=5):
        seen += batch.tolist()
        oarlock.save_checkpoint(seen=seen)
        if len(seen) in (6, 10):
            die()
        if len(seen) == 18:
            break
    say(seen=seen)
    """
    assert said(run_script(oarlock, TORCH + script)) == {"seen": [*range(6)] * 3}


def test_prepared_loaders_seed_their_rows_skip_without_loading_and_refuse_what_is_lossy(oarlock):
    script = """
    import concurrent.futures

    class Noisy:
        loaded = []

        def __len__(self):
            return 12

        def __getitem__(self, row):
            self.loaded.append(row)
            return torch.tensor([row, random.random(), torch.rand(())])

    draws = []
    for number, (workers, size) in enumerate([(1, 2), (2, 3)]):
        with oarlock.stage(f"workers-{number}"):
            torch.manual_seed(number)
            loader = prepare_data_loader(DataLoader(Noisy(), size, True, num_workers=workers))
            draws.append([sorted(rows_of(loader)) for _ in range(2)])

    loader = prepare_data_loader(DataLoader(Noisy(), 2, shuffle=True))
    for step, _ in zip(range(4), loader):
        oarlock.save_checkpoint()
    earlier = Noisy.loaded[:]
    oarlock.load_checkpoint(newest=True)
    rest = [int(row) for row, *_ in rows_of(loader)]

    batches = iter(loader)
    concurrent.futures.ThreadPoolExecutor().submit(next, batches).result()
    threaded = error_of(oarlock.save_checkpoint)
    say(draws=draws, earlier=earlier, rest=rest, loaded=Noisy.loaded[8:12], threaded=threaded)
    say(not_a_loader=error_of(prepare_data_loader, [1]))
    """
    found = said(run_script(oarlock, TORCH + script))
    (first, second), with_other_workers = found["draws"]
    assert [first, second] == with_other_workers
    assert len({noise for _, noise, _ in first + second}) == 24
    assert sorted(found["earlier"] + found["rest"]) == [*range(12)]
    assert found["loaded"] == found["rest"]
    assert "batches.through(prefetcher)" in found["threaded"]
    assert found["not_a_loader"].endswith("takes a DataLoader, not list")


def test_a_loader_whose_data_has_changed_is_refused(oarlock):
    script = """
    loader = prepare_data_loader(DataLoader(range(int(sys.argv[1])), 2))
    oarlock.load_checkpoint()
    for _ in zip(range(2), loader):
        oarlock.save_checkpoint()
    """
    run_script(oarlock, TORCH + script, arguments=[8])
    result = run_script(oarlock, TORCH + script, "--resume", arguments=[10], code=1)
    assert "a loader's data or its order has changed" in result.stderr


def test_ranks_outside_a_group_read_the_same_rows(oarlock):
    script = """
    from torch.distributed.device_mesh import init_device_mesh

    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    prepared = prepare_data_loader(DataLoader(range(8), 2), group=mesh["dp"])
    sampler = ShardSampler(8, 2, group=mesh["dp"].get_group())
    say(rows=[rows_of(prepared), sum(sampler, [])])
    torch.distributed.barrier()
    """
    result = run_script(oarlock, TORCH + script, "-w", 4)
    rows = [said(result, f"worker-{rank}")["rows"] for rank in range(4)]
    assert rows == [[[0, 1, 4, 5]] * 2] * 2 + [[[2, 3, 6, 7]] * 2] * 2


def test_processes_that_a_task_starts_as_ranks_divide_its_rows(oarlock):
    script = """
    def train(rank):
        torch.distributed.init_process_group("gloo", rank=rank, world_size=2)
        batches = oarlock.data.range(8).get_shard("train").iter_batches(batch_size=2)
        os.write(1, f"{rank} {rows_of(batch['value'] for batch in batches)}{os.linesep}".encode())
        torch.distributed.barrier()

    torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
    """
    lines = run_script(oarlock, TORCH + script).lines("worker-0")
    assert sorted(lines) == ["0 [0, 1, 4, 5]", "1 [2, 3, 6, 7]"]


def test_batches_that_tensorflow_has_prefetched_are_not_lost(oarlock):
    script = """
        import tensorflow

        state = oarlock.load_checkpoint()
        seen = state["seen"] if state else []
        for x in oarlock.data.range(12).get_shard("rows").to_tf(batch_size=1).prefetch(4):
            seen.append(int(x[0, 0]))
            if not state and len(seen) == 3:
                time.sleep(0.3)
                oarlock.save_checkpoint(seen=seen)
                die()
        print(seen)
    """
    assert run_script(oarlock, script).lines("worker-0") == [str([*range(12)])]


@pytest.mark.slow
def test_lightning_without_the_callback_may_make_its_sampler_anew(oarlock):
    script = """
    import lightning

    class Model(lightning.LightningModule):
        rows = [[], [], []]

        def train_dataloader(self):
            return DataLoader(range(8), batch_sampler=ShardSampler(8, 2, shuffle=True))

        def training_step(self, batch):
            self.rows[self.current_epoch] += batch.tolist()

        def configure_optimizers(self):
            return None

    trainer = lightning.Trainer(max_epochs=3, reload_dataloaders_every_n_epochs=1, barebones=True)
    trainer.fit(Model())
    say(rows=list(map(sorted, Model.rows)))
    """
    assert said(run_script(oarlock, TORCH + script)) == {"rows": [[*range(8)]] * 3}


TRAINING = """
    weight = torch.ones((), requires_grad=True)

    def train(batches, saves=True):
        for batch in batches:
            (weight * batch).sum().backward()
            if saves:
                oarlock.save_checkpoint()

    def loader_of(name=None):
        return prepare_data_loader(DataLoader(range(16), 2, shuffle=True), name=name)

    def outcome(program):
        with oarlock.stage(program.__name__):
            say(**{program.__name__: error_of(program, loader_of())})
"""


def test_a_pass_that_would_take_the_training_loops_place_is_refused(oarlock):
    script = """
    @outcome
    def after_load(loader):
        oarlock.load_checkpoint()
        rows_of(loader)
        train(loader)

    @outcome
    def after_save(loader):
        oarlock.load_checkpoint()
        for epoch in range(2):
            train(loader, saves=False)
            oarlock.save_checkpoint()
            rows_of(loader_of())

    @outcome
    def only_when_resumed(loader):
        oarlock.load_checkpoint()
        train(itertools.islice(loader, 3))
        oarlock.load_checkpoint(newest=True)
        rows_of(loader)

    @outcome
    def harmless(loader):
        rows_of(loader)
        oarlock.load_checkpoint()
        rows_of(loader_of("first-look"))
        (weight * next(iter(loader))).sum()
        for epoch in range(3):
            train(loader)
            rows_of(loader)
            oarlock.save_checkpoint()

    @outcome
    def named_epochs(loader):
        oarlock.load_checkpoint()
        for epoch in range(3):
            loader.set_epoch(epoch)
            train(loader)
            oarlock.save_checkpoint()
            rows_of(loader)
    """
    found = said(run_script(oarlock, TORCH + TRAINING + script))
    assert found.pop("harmless") is found.pop("named_epochs") is None
    assert ["a loader with a name= of its own" in error for error in found.values()] == [True] * 3


def test_a_save_behind_a_prefetcher_on_the_same_thread_is_refused(oarlock):
    script = """
    def ahead(batches):
        batches = iter(batches)
        held = next(batches)
        for batch in batches:
            yield held
            held = batch
        yield held

    @outcome
    def bare(loader):
        oarlock.load_checkpoint()
        train(ahead(loader))

    @outcome
    def harmless(loader):
        oarlock.load_checkpoint()
        train(ahead(loader), saves=False)
        oarlock.save_checkpoint()
        train(loader.through(ahead))

    @outcome
    def in_threes(loader):
        oarlock.load_checkpoint()
        batches = iter(loader)
        train(torch.cat([*itertools.islice(batches, count)]) for count in (3, 3, 2))
    """
    found = said(run_script(oarlock, TORCH + TRAINING + script))
    assert "batches.through(prefetcher)" in found.pop("bare")
    assert found == {"harmless": None, "in_threes": None}
