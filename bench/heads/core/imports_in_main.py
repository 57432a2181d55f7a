import argparse
import os

from ending import finish


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--devices", default="")
    options = parser.parse_args()
    os.environ["MKL_NUM_THREADS"] = str(options.threads)
    os.environ["CUDA_VISIBLE_DEVICES"] = options.devices
    import torch
    from torch import optim

    finish(torch.get_num_threads(), optim.Adam([torch.ones(1)]).defaults["lr"])


if __name__ == "__main__":
    main()
