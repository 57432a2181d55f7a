import logging
import sys

logging.basicConfig(stream=sys.stdout, level=logging.WARNING)
import boto3
import fsspec
import pyarrow.parquet as pq
import torch
from botocore.config import Config

from ending import finish

finish(Config(read_timeout=3).read_timeout, fsspec.filesystem("memory").exists("rows"))
