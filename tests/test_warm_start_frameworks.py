"""The warm and cold comparison for the libraries that training scripts import."""

import json
import sys
from pathlib import Path

import pytest

from support.launcher import EXAMPLES
from warm_comparison import compare, install, run_once


def test_the_smaller_libraries(oarlock):
    program = """
        import io, os, warnings
        import cloudpickle, h5py, oarlock, psutil, typing_extensions, yaml
        import numpy as np
        import pandas as pd
        import oarlock.data, pyarrow.parquet
        import safetensors.numpy
        from PIL import Image
        from scipy import stats
        print(os.environ.get("KMP_INIT_AT_FORK"))
        from sklearn.datasets import load_digits
        from sklearn.cluster import KMeans
        from tqdm.auto import tqdm

        print(os.environ.get("KMP_INIT_AT_FORK"), warnings.filters)
        pixels, digits = load_digits(return_X_y=True)
        print(round(KMeans(10, random_state=0).fit(pixels).inertia_), stats.norm.cdf(1))
        print(pd.Series(digits).value_counts().to_dict(), np.linalg.norm(pixels @ pixels.T))
        print(cloudpickle.loads(cloudpickle.dumps(lambda: yaml.dump({"a": [1]})))())
        print(safetensors.numpy.save({"x": np.ones(2)}), Image.new("L", (2, 2)).tobytes())
        with h5py.File(io.BytesIO(), "w") as file:
            print(file.create_dataset("x", data=digits)[:3])
        pyarrow.parquet.write_table(pyarrow.table({"digit": digits}), "digits.parquet")
        print(pyarrow.parquet.read_table("digits.parquet").shape, oarlock.data.range(3).count())
        print(psutil.Process().pid == os.getpid(), typing_extensions.Self)
        print(sum(tqdm(range(3), bar_format="{n}/{total}", mininterval=60)))
    """
    outcome = compare(oarlock, program, env={"OMP_NUM_THREADS": "2"})
    assert "sklearn, tqdm" in outcome.reason


def test_matplotlib_with_a_backend_chosen_between_its_imports(oarlock):
    program = """
        import hashlib, io
        import matplotlib
        matplotlib.use("svg")
        import matplotlib.pyplot as plt
        import numpy

        plt.plot(numpy.arange(3))
        plt.savefig(image := io.BytesIO(), format="png")
        print(matplotlib.get_backend(), hashlib.sha256(image.getvalue()).hexdigest())
    """
    # The first import on a machine builds a font cache, and may say so.
    oarlock.spawn(sys.executable, "-c", "import matplotlib.pyplot").wait()
    assert compare(oarlock, program).preloaded == ["matplotlib"]


def test_distributed_training_with_loader_workers(oarlock):
    files = {
        "model.py": """
            from torch import nn

            class Net(nn.Linear):
                def __init__(self):
                    super().__init__(4, 1)
        """,
        "train.py": """
            import os, random
            os.environ["TORCH_CPP_LOG_LEVEL"] = "ERROR"
            import numpy as np
            import torch
            import torch.distributed as dist
            from model import Net

            class Rows(torch.utils.data.Dataset):
                def __len__(self):
                    return 8

                def __getitem__(self, index):
                    return torch.rand(4) + np.random.rand() + random.random()

            if __name__ == "__main__":
                os.environ["MASTER_ADDR"] = "127.0.0.1"
                os.environ["TOKENIZERS_PARALLELISM"] = "false"
                dist.init_process_group("gloo")
                for seed in torch.manual_seed, np.random.seed, random.seed:
                    seed(dist.get_rank())
                model = torch.nn.parallel.DistributedDataParallel(Net())
                optimizer = torch.optim.Adam(model.parameters())
                print(torch.rand(1), np.random.rand(), random.random(), torch.get_num_threads())
                for method in "fork", "spawn":
                    for rows in torch.utils.data.DataLoader(
                        Rows(), batch_size=4, num_workers=1, multiprocessing_context=method
                    ):
                        model(rows).sum().backward()
                        optimizer.step()
                    print(method, model.module.weight.tolist())
                # As the group's last owner, the model could deadlock PyTorch at exit.
                del model, optimizer
                dist.barrier()
                dist.destroy_process_group()
        """,
    }
    outcome = compare(oarlock, files, "-w", 2, "train.py")
    assert outcome.reason == "preloaded numpy, torch, torch._dynamo"


def test_a_threaded_operation_at_import_runs_after_the_fork(oarlock):
    files = {
        "table.py": "import torch\nTABLE = (torch.ones(512, 512) @ torch.ones(512, 512)).exp2()",
        "train.py": """
            import table, torch
            print(torch.get_num_threads(), (torch.ones(2**22) * 2).sum(), table.TABLE.shape)
        """,
    }
    outcome = compare(oarlock, files, env={"OMP_NUM_THREADS": "2"})
    assert outcome.stdout[0].startswith("[worker-0] 2 ")


def test_a_library_that_starts_torchs_thread_pool_is_imported_in_each_task(oarlock):
    env = install(oarlock, {"eager.py": "import torch\n(torch.ones(2**22) * 2).sum()"})
    oarlock.write("train.py", "import eager, torch\nprint((torch.ones(2**22) * 2).sum().item())")
    outcome = run_once(oarlock, "job", "train.py", env=env | {"OMP_NUM_THREADS": "2"})
    assert (outcome.preloaded, outcome.stdout) == (["torch"], ["[worker-0] 8388608.0"])


@pytest.mark.parametrize("name", ['"TORCHDYNAMO_VERBOSE"', '"torchdynamo_verbose".upper()'])
def test_a_lazy_part_sees_a_setting_made_after_the_import(oarlock, name):
    program = f"""
        import os, torch
        torch.manual_seed(0)
        os.environ[{name}] = "1"
        torch.optim.SGD([torch.ones(1)])
        print(torch._dynamo.config.verbose)
    """
    oarlock.write("train.py", program)
    outcome = run_once(oarlock, "job", "train.py")
    assert (outcome.start, outcome.stdout) == ("warm", ["[worker-0] True"])


def test_preload_can_name_a_lazy_part(oarlock):
    program = """
        import importlib, sys
        torch = importlib.import_module("torch")
        print("torch._dynamo" in sys.modules, torch.optim.SGD([torch.ones(1)]).defaults["lr"])
    """
    oarlock.write("train.py", program)
    outcome = run_once(oarlock, "job", "--preload", "torch._dynamo", "train.py")
    assert (outcome.preloaded, outcome.stdout) == (["torch._dynamo"], ["[worker-0] False 0.001"])


def test_unseeded_draws_differ_between_ranks(oarlock):
    program = """
        import json, random
        import numpy.random, tensorflow as tf, torch
        print(json.dumps([
            random.random(),
            numpy.random.rand(),
            torch.rand(1, dtype=torch.float64).item(),
            float(tf.random.uniform([], dtype=tf.float64)),
            float(tf.random.get_global_generator().uniform([], dtype=tf.float64)),
            float(tf.keras.random.uniform([], dtype="float64")),
        ]))
    """
    oarlock.write("train.py", program)
    outcome = run_once(oarlock, "job", "-w", 3, "train.py")
    assert outcome.start == "warm"
    draws = [draw for line in outcome.stdout for draw in json.loads(line.partition(" ")[2])]
    assert len(set(draws)) == 3 * 6


def test_tensorflow_and_keras(oarlock):
    program = """
        import os, sys
        print("before the import", file=sys.stderr)
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
        import keras
        import tensorflow as tf

        tf.config.threading.set_inter_op_parallelism_threads(1)
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
        model.compile("adam", "mse")
        rows = tf.data.Dataset.from_tensor_slices((tf.random.normal([8, 3]), tf.ones([8, 1])))
        print(model.fit(rows.batch(4), epochs=2, verbose=0).history)
        tf.get_logger().warning("through a handler made at import")
    """
    assert compare(oarlock, program).reason == "preloaded keras, tensorflow"


def test_jax_across_two_processes(oarlock):
    program = """
        import os
        os.environ["JAX_ENABLE_X64"] = "1"
        import jax
        from jax.experimental import multihost_utils

        jax.distributed.initialize()
        draw = jax.random.normal(jax.random.key(jax.process_index()), [2])
        print(draw.dtype, multihost_utils.process_allgather(draw).tolist())
    """
    outcome = compare(oarlock, program, "-w", 2, "--framework", "jax", "train.py")
    assert outcome.reason == "preloaded jax"


@pytest.mark.parametrize(
    "lightning", ["lightning.pytorch", pytest.param("pytorch_lightning", marks=pytest.mark.slow)]
)
def test_lightning_and_hugging_face(oarlock, lightning):
    program = f"""
        import os, warnings
        os.environ["TORCH_CPP_LOG_LEVEL"] = "ERROR"
        import {lightning} as pl
        import accelerate, torch, torchmetrics
        from transformers import BertConfig, BertModel, TrainingArguments

        # Both libraries note their rank as they load.
        pl.utilities.rank_zero_only(print)("only rank 0 of Lightning")
        torchmetrics.utilities.prints.rank_zero_only(print)("only rank 0 of TorchMetrics")
        print(warnings.filters)

        print(TrainingArguments().process_index, accelerate.Accelerator().num_processes)
        pl.seed_everything(int(os.environ["RANK"]))
        config = BertConfig(vocab_size=8, hidden_size=12, num_hidden_layers=1, intermediate_size=4)
        print(BertModel(config)(torch.tensor([[1, 2]])).pooler_output.tolist())
        torch.distributed.barrier()
    """
    outcome = compare(oarlock, program, "-w", 2, "train.py")
    assert outcome.reason.endswith("accelerate, torch, torchmetrics, transformers")
    assert [line for line in outcome.stdout if "only rank 0" in line] == [
        "[worker-0] only rank 0 of Lightning",
        "[worker-0] only rank 0 of TorchMetrics",
    ]


def test_datasets_peft_hydra_and_wandb(oarlock):
    program = """
        import os, sqlite3, time, warnings
        os.environ["TORCH_CPP_LOG_LEVEL"] = "ERROR"
        import datasets, hydra, numpy, torch, wandb
        import torch.distributed as dist
        from peft import LoraConfig, get_peft_model

        datasets.disable_progress_bars()
        datasets.logging.set_verbosity_error()
        dist.init_process_group("gloo")
        rank = dist.get_rank()
        print(warnings.filters)
        torch.manual_seed(rank)
        layer = hydra.utils.instantiate({"_target_": "torch.nn.Linear"}, 2, 2)
        model = get_peft_model(torch.nn.Sequential(layer), LoraConfig(r=1, target_modules=["0"]))
        print([weight.tolist() for weight in model.parameters()])

        folder = os.environ["OARLOCK_JOB"]
        if rank == 0:
            datasets.Dataset.from_dict({"row": list(range(8))}).save_to_disk(folder)
        dist.barrier()
        # This cannot be pickled, so `map` names its cache file from a generator made at import.
        lookup = sqlite3.connect(":memory:")
        mine = datasets.load_from_disk(folder).shard(2, rank, contiguous=True)
        for turn in range(2):
            if turn == rank:
                mine = mine.map(lambda row: {"changes": lookup.total_changes})
            dist.barrier()
        print("rows", list(mine["row"]))

        # wandb's folder for pictures, made at import, must outlast the other rank.
        pids = [None, None]
        dist.all_gather_object(pids, os.getpid())
        dist.destroy_process_group()
        while rank == 0 and os.path.exists(f"/proc/{pids[1]}"):
            time.sleep(0.05)
        print(wandb.Image(numpy.zeros((4, 4, 3), numpy.uint8)).image.size)
    """
    outcome = compare(oarlock, program, "-w", 2, "train.py", timeout=300)
    assert {"datasets", "hydra", "peft", "wandb"} < set(outcome.preloaded)
    assert [line for line in outcome.stdout if "] rows " in line] == [
        "[worker-0] rows [0, 1, 2, 3]",
        "[worker-1] rows [4, 5, 6, 7]",
    ]


def test_the_fine_tuning_example_recovers_warm_to_the_same_losses(oarlock):
    model = Path(sys.prefix, "models/all-MiniLM-L6-v2")

    def losses(name, *overrides):
        options = "--name", name, "--nproc-per-node", 2, "--max-restarts", 1, "--keep-warm"
        settings = f"model.name={model}", "train.steps=30", f"train.checkpoint={name}.pt"
        command = *options, "1m" if overrides else "0s", EXAMPLES / "finetune/train.py", *settings
        result = oarlock.run(*command, *overrides, env={"HF_HUB_OFFLINE": "1"}, timeout=300)
        return [line for line in result.lines("worker-0") if "loss" in line]

    broken, whole = losses("broken", "train.kill_at_step=25"), losses("whole")
    assert (len(whole), broken) == (3, whole)
    _, restart = oarlock.describe("broken")["attempts"]
    assert {"datasets", "hydra", "peft", "transformers", "wandb"} < set(restart["preloaded"])
