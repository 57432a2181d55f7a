"""Drives stock TensorFlow servers from outside their job, pinning operations to tasks.

    oarlock run -n servers -p 1 -w 2 -m oarlock.tensorflow.server
    python examples/tf/client.py servers        # in another terminal

It fits a line: the data and the variables are on the parameter server, and a worker trains.
"""

import argparse
import json
import subprocess

import tensorflow as tf

STEPS = 200


def cluster_of(job: str) -> dict[str, list[str]]:
    description = subprocess.check_output(["oarlock", "jobs", "describe", job, "--json"])
    return json.loads(description)["cluster"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", help="the name of a running job of servers")
    cluster = cluster_of(parser.parse_args().job)

    tf.compat.v1.disable_eager_execution()
    with tf.device("/job:ps/task:0"):
        x = tf.random.uniform([100], -1, 1)
        y = 3 * x + 2
        slope, intercept = tf.Variable(0.0), tf.Variable(0.0)
    with tf.device("/job:worker/task:1"):
        loss = tf.reduce_mean(tf.square(slope * x + intercept - y))
        step = tf.compat.v1.train.GradientDescentOptimizer(0.1).minimize(loss)

    with tf.compat.v1.Session(f"grpc://{cluster['worker'][1]}") as session:
        session.run(tf.compat.v1.global_variables_initializer())
        for _ in range(STEPS):
            session.run(step)
        print("y = {:.2f} x + {:.2f}".format(*session.run([slope, intercept])))

        trace = tf.compat.v1.RunMetadata()
        options = tf.compat.v1.RunOptions(output_partition_graphs=True)
        session.run(step, options=options, run_metadata=trace)
        for graph in trace.partition_graphs:
            print(f"{len(graph.node)} operations ran on {graph.node[0].device}")


if __name__ == "__main__":
    main()
