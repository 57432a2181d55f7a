"""A LoRA fine-tune as it is written for torchrun. It knows nothing of Oarlock.

oarlock run --nproc-per-node 4 --max-restarts 1 examples/finetune/train.py train.kill_at_step=25
"""

import os
import signal
from pathlib import Path

import hydra
import torch
import torch.distributed as dist
import transformers
import wandb
from omegaconf import DictConfig
from peft import get_peft_model_state_dict, set_peft_model_state_dict
from reviews.data import make_reviews
from reviews.model import make_model
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoTokenizer


@hydra.main(config_path=".", config_name="config", version_base=None)
def main(config: DictConfig) -> None:
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if rank == 0:
        wandb.init(project="reviews", mode="offline", settings=wandb.Settings(silent=True))

    torch.manual_seed(0)
    reviews = make_reviews(config.data, AutoTokenizer.from_pretrained(config.model.name))
    reviews = reviews.shard(ranks, rank)
    model = make_model(config.model).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=config.train.learning_rate)
    checkpoint, steps_done = Path(config.train.checkpoint), 0
    if checkpoint.exists():
        state = torch.load(checkpoint)
        set_peft_model_state_dict(model, state["adapter"])
        optimizer.load_state_dict(state["optimizer"])
        steps_done = state["step"]
    parallel = DistributedDataParallel(model)

    for step in range(steps_done + 1, config.train.steps + 1):
        is_first_attempt = os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
        if step == config.train.kill_at_step and rank == 1 and is_first_attempt:
            os.kill(os.getpid(), signal.SIGKILL)
        # The rows and the dropout depend on the step alone, so a restart changes neither.
        torch.manual_seed(step * ranks + rank)
        rows = torch.randint(len(reviews), [config.train.batch_size]).tolist()
        loss = parallel(**reviews[rows]).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank != 0:
            continue
        wandb.log({"loss": loss.item()}, step=step)
        if step == steps_done + 1:
            print(f"began at step {step}")
        if step % config.train.save_every == 0:
            print(f"step {step}: loss {loss.item():.6f}")
            adapter = get_peft_model_state_dict(model, save_embedding_layers=False)
            state = {"step": step, "adapter": adapter, "optimizer": optimizer.state_dict()}
            torch.save(state, draft := checkpoint.with_suffix(".draft"))
            draft.replace(checkpoint)

    wandb.finish()
    dist.destroy_process_group()


if __name__ == "__main__":
    print(f"rank {os.environ['RANK']} has pid {os.getpid()}")
    main()
