"""A stock TensorFlow server for each task of a job, for a separate client to drive.

oarlock run --ps 1 --workers 2 -m oarlock.tensorflow.server
"""

import os
import sys

_NO_CLUSTER = (
    "oarlock.tensorflow.server: TF_CONFIG is not set. Start the servers as a job:\n"
    "  oarlock run --ps 1 --workers 2 -m oarlock.tensorflow.server"
)


def main() -> None:
    if not os.environ.get("TF_CONFIG"):
        sys.exit(_NO_CLUSTER)
    try:
        import tensorflow as tf
    except ModuleNotFoundError as error:
        if error.name != "tensorflow":
            raise
        sys.exit(f"oarlock.tensorflow.server: TensorFlow is not installed for {sys.executable}")

    cluster = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    server = tf.distribute.Server(
        cluster.cluster_spec(),
        job_name=cluster.task_type,
        task_index=cluster.task_id,
        protocol=cluster.rpc_layer or "grpc",
    )
    server.join()


if __name__ == "__main__":
    main()
