"""Fits a line with TensorFlow's parameter servers, from one Python program.

python examples/driver.py [--event-log logs]
"""

import argparse

import oarlock


def process(steps: int) -> tuple[float, float] | None:
    """Runs in every task. The chief drives the others, which only serve."""
    import tensorflow as tf

    cluster = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if oarlock.role() != "chief":
        server = tf.distribute.Server(
            cluster.cluster_spec(), cluster.task_type, cluster.task_id, protocol="grpc"
        )
        server.join()
        return None

    strategy = tf.distribute.ParameterServerStrategy(cluster)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        slope, offset = tf.Variable(0.0), tf.Variable(0.0)

    @tf.function
    def step() -> tf.Tensor:
        x = tf.random.normal([64])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((slope * x + offset - (5 * x + 10)) ** 2)
        for variable, gradient in zip(
            (slope, offset), tape.gradient(loss, (slope, offset)), strict=True
        ):
            variable.assign_sub(0.05 * gradient)
        return loss

    for _ in range(steps // 10):
        losses = [coordinator.schedule(step) for _ in range(10)]
        coordinator.join()
        oarlock.report(loss=losses[-1].fetch())
    return float(slope.numpy()), float(offset.numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--event-log", help="a folder for TensorBoard to serve meanwhile")
    arguments = parser.parse_args()

    resources = {
        "chief": {"cores": 0.5, "memory": 1, "instances": 1},
        "ps": {"cores": 0.5, "memory": 1, "instances": 1},
        "worker": {"cores": 0.5, "memory": 1, "instances": 2},
    }
    with oarlock.Driver.build(resources, event_log=arguments.event_log) as cluster:
        results = cluster.start(model_process=process, args=arguments.steps)
    slope, offset = results["chief-0"]
    print(f"y = {slope:.2f} x + {offset:.2f}")


if __name__ == "__main__":
    main()
