"""The chaos run of `bench/chaos`, which holds the checks."""

import pytest

import chaos
from chaos import faults, night


def test_a_fault_of_each_quick_kind_changes_no_bit():
    blows = [
        (faults.kill_task, faults.kill_task),
        (faults.kill_interpreter, faults.kill_task),
        (faults.kill_agent,),
        (faults.reboot_host,),
        (faults.pause_task,),
        (faults.pause_host,),
        (faults.kill_task, faults.drop_packets),
        (faults.kill_keeper,),
    ]
    night.survive(blows, seed=0)


@pytest.mark.slow
def test_a_hundred_faults_change_no_bit():
    assert night.count_faults(night.FULL) == 100
    chaos.survive_a_hundred_faults()
