import contextlib
from datetime import timedelta

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.elastic.multiprocessing.errors import record
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

from ending import finish


@record
def main():
    torch.distributed.init_process_group("gloo", timeout=timedelta(minutes=1))
    finish(init_device_mesh("cpu", (1,)).shape)
    torch.distributed.destroy_process_group()


main()
