import os


def configure():
    for name in "tokenizers_parallelism", "hf_hub_disable_telemetry":
        os.environ[name.upper()] = "false"
