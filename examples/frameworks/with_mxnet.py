"""An MXNet program, with nothing of Oarlock's in it. PYTHON has requirements-mxnet.txt:

    oarlock run --python PYTHON --framework mxnet --role scheduler=1 --role server=2 -w 2 \\
        examples/frameworks/with_mxnet.py

The scheduler and the servers do their work inside `import mxnet`, and never get past it.
"""

import mxnet as mx
from points import FEATURES, labelled_points, print_result


def main() -> None:
    store = mx.kv.create("dist_sync")
    print(f"worker: {store.rank} of {store.num_workers}")
    points, labels = map(mx.nd.array, labelled_points(128, seed=10 + store.rank))

    model = mx.gluon.nn.Dense(2, in_units=FEATURES)
    model.initialize(mx.init.Zero())
    trainer = mx.gluon.Trainer(model.collect_params(), "sgd", {"learning_rate": 0.5}, kvstore=store)
    cross_entropy = mx.gluon.loss.SoftmaxCrossEntropyLoss()
    for _ in range(50):
        with mx.autograd.record():
            loss = cross_entropy(model(points), labels)
        loss.backward()
        trainer.step(len(points) * store.num_workers)

    weights = [parameter.data().asnumpy() for parameter in model.collect_params().values()]
    print_result(weights, lambda points: model(mx.nd.array(points)).asnumpy())


if __name__ == "__main__":
    main()
