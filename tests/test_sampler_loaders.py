"""`ShardSampler` under a loader whose reading ahead it cannot follow."""

import pytest

import oarlock as sgd


def read_with_another_iterator(workers):
    from torch.utils.data import DataLoader
    from torch.utils.data.dataloader import _BaseDataLoaderIter

    class OwnIterator(_BaseDataLoaderIter):
        """Derived as the iterators of torchdata's StatefulDataLoader are."""

    sampler = sgd.torch.ShardSampler(8, 2, split=False)
    loader = DataLoader(range(8), batch_sampler=sampler, num_workers=workers)
    return OwnIterator(loader)._next_index()


def test_unknown_loader_is_refused_only_if_it_has_workers(owner):
    trainer = owner.trainer()
    assert trainer.run(read_with_another_iterator, 0) == [[0, 1]] * 2
    with pytest.raises(ValueError, match="cannot tell which rows OwnIterator"):
        trainer.run(read_with_another_iterator, 2)
