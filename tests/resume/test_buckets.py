"""DDP adds the gradients of three ranks in one order, whichever step a process began at."""

from support.inside_the_loop import run_script


def test_a_fresh_wrapper_goes_on_with_the_same_bits_and_still_misses_unused_parameters(oarlock):
    script = """
        import copy
        import torch
        from torch.nn.parallel import DistributedDataParallel

        def train(fresh_at, **options):
            torch.manual_seed(0)
            network = torch.nn.Sequential(*(torch.nn.Linear(33, 33) for _ in range(3)))
            torch.manual_seed(gang.rank)
            for step in range(4):
                if step in fresh_at:
                    network = copy.deepcopy(network)
                    model = DistributedDataParallel(network, bucket_cap_mb=0.004, **options)
                    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
                optimizer.zero_grad()
                model(torch.randn(4, 33)).square().sum().sqrt().backward()
                optimizer.step()
            return torch.nn.utils.parameters_to_vector(network.parameters())

        torch.distributed.init_process_group("gloo")
        static, view = {"static_graph": True}, {"gradient_as_bucket_view": True}
        for options in {}, view, static, {**static, "find_unused_parameters": True}:
            print(torch.equal(train([0], **options), train([0, 2], **options)))

        model = DistributedDataParallel(torch.nn.Linear(2, 2))
        if gang.rank == 0:
            copy.deepcopy(model)
        model.module.forward = lambda x: x @ model.module.weight
        model(torch.ones(2)).sum().backward()
        print("find_unused_parameters" in error_of(model, torch.ones(2)))
        torch.distributed.barrier()
    """
    assert run_script(oarlock, script, "-w", 3).lines("worker-0") == ["True"] * 5
