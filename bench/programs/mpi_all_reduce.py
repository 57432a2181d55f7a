"""Times Open MPI's all-reduce in place, for each size in bytes that is given."""

import sys
from functools import partial

import numpy as np
from measuring import burst_for, microseconds_a_call, publish
from mpi4py import MPI

figures = {}
for size in map(int, sys.argv[1:]):
    call = partial(MPI.COMM_WORLD.Allreduce, MPI.IN_PLACE, np.zeros(size // 4, np.float32))
    figures[str(size)] = microseconds_a_call(call, burst_for(size), runs=15)
if MPI.COMM_WORLD.rank == 0:
    publish(figures)
