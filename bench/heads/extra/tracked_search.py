import mlflow
import optuna
import tiktoken
import torch

from ending import finish

optuna.logging.set_verbosity(optuna.logging.ERROR)
study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
finish(study.ask().suggest_float("rate", 0, 1), torch.optim.SGD([torch.ones(1)]).defaults["lr"])
