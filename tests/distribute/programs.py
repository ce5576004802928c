"""Trains small models in clusters, and writes what each process ends with into a folder."""

import contextlib
import functools
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import sestet as snt
from common import cluster

tf1 = tf.compat.v1
BATCHES = np.random.default_rng(0).normal(size=(10, 8, 5)).astype(np.float32)
BATCHES[:, 4:] += 1  # The workers' halves have different statistics.
DECAY = 0.5


class Model(snt.AbstractModule):
    """Spectral norm, after any of the parts that keep averages."""

    def __init__(self, parts):
        super().__init__(name="model")
        self._parts = parts

    def _build(self, inputs):
        if "batch_norm" in self._parts:
            inputs = snt.BatchNormV2(decay_rate=DECAY, name="first_norm")(inputs, True)
        hidden = tf.tanh(snt.wrap_with_spectral_norm(snt.Linear)(6, name="hidden")(inputs))
        loss = 0.0
        if "batch_norm" in self._parts:
            hidden = snt.BatchNorm(decay_rate=DECAY, name="second_norm")(hidden, True)
        if "averages" in self._parts:
            results = snt.nets.VectorQuantizerEMA(6, 3, 0.25, DECAY, name="codes")(hidden, True)
            hidden, loss = results["quantize"], results["loss"]
            loss += snt.MovingAverage(DECAY)(tf.reduce_mean(hidden))
        outputs = snt.wrap_with_spectral_norm(snt.Linear)(5, name="outputs")(hidden)
        return loss + tf.reduce_mean(tf.square(outputs - tf.sin(inputs)))


MODELS = {"spectral": (), "averages": ("averages",), "batch_norm": ("batch_norm", "averages")}


def train_mirrored(strategy, parts):
    """Returns this process's own copy of each variable. The first call is in the training step."""
    tf1.reset_default_graph()
    with strategy.scope():
        model = Model(parts)
    replicas = strategy.num_replicas_in_sync

    def gradients(batch):
        replica = tf.distribute.get_replica_context()
        with tf.GradientTape() as tape:
            loss = model(tf.reshape(batch, [replicas, -1, 5])[replica.replica_id_in_sync_group])
        return tape.gradient(loss, model.trainable_variables)

    @tf.function
    def step(batch):
        slopes = strategy.run(gradients, (batch,))
        for variable, slope in zip(model.trainable_variables, slopes, strict=True):
            if slope is not None:
                variable.assign_sub(0.1 * strategy.reduce("MEAN", slope, axis=None))

    for batch in BATCHES:
        step(batch)
    # Reading a moving statistic as a whole would average away any difference between the workers.
    return {v.name: strategy.experimental_local_results(v)[0].numpy() for v in model.variables}


def mirrored_worker(folder):
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    index = strategy.cluster_resolver.task_id
    for name, parts in MODELS.items():
        tf.random.set_seed(index)  # So only the chief's initial values give the expected result.
        np.savez(folder / f"{name}-{index}.npz", **train_mirrored(strategy, parts))


def train_partitioned(target="", device=None):
    """Returns the value of each variable after training in a session, and its device."""
    with tf.Graph().as_default(), tf1.device(device):
        split = tf1.fixed_size_partitioner(2)
        tf1.set_random_seed(0)
        generator = np.random.default_rng(1)

        def normal(shape, dtype, partition_info=None):
            return tf.constant(generator.normal(size=shape), dtype)

        with tf1.variable_scope("net", partitioner=split):
            embed = snt.Embed(8, 5, initializers={"embeddings": normal}, partition_strategy="div")
        weights = {"initializers": {"w": normal}, "partitioners": {"w": split, "b": split}}
        hidden = snt.wrap_with_spectral_norm(snt.Linear)(4, **weights)
        norm = snt.BatchNormV2(decay_rate=DECAY, partitioners={"beta": split})
        inputs = tf1.placeholder(tf.float32, [8, 5])
        outputs = norm(tf.tanh(hidden(inputs + embed(tf.range(8)))), is_training=True)
        loss = tf.reduce_mean(tf.square(outputs - inputs[:, :4]))
        step = tf1.train.GradientDescentOptimizer(0.1).minimize(loss)
        variables = {v.name: v for v in tf1.global_variables()}
        with tf1.Session(target) as session:
            session.run(tf1.global_variables_initializer())
            for batch in BATCHES:
                session.run(step, {inputs: batch})
            return session.run(variables), {name: v.device for name, v in variables.items()}


def start_server():
    task = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    return tf.distribute.Server(task.cluster_spec(), task.task_type, task.task_id)


def parameter_server():
    start_server().join()


def partitioned_worker(folder):
    server = start_server()
    setter = tf1.train.replica_device_setter(cluster=server.server_def.cluster)
    values, devices = train_partitioned(server.target, setter)
    np.savez(folder / "partitioned.npz", **values)
    np.savez(folder / "devices.npz", **devices)


def main(folder):
    cluster.run_workers(functools.partial(mirrored_worker, folder), 2)

    with cluster.reserved_addresses(3) as addresses, contextlib.ExitStack() as stack:
        jobs = {"ps": addresses[:2], "worker": addresses[2:]}

        def start(work, job, index):
            config = {"cluster": jobs, "task": {"type": job, "index": index}}
            return stack.enter_context(cluster.running(work, config))

        start(parameter_server, "ps", 0)
        start(parameter_server, "ps", 1)
        worker = start(functools.partial(partitioned_worker, folder), "worker", 0)
        worker.join(timeout=200)
        sys.exit(worker.exitcode != 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
