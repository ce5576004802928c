"""Writes the files beside it. It needs Sestet 0.1, whose `add_getter` changed a model in place."""

import pickle
from pathlib import Path

import numpy as np
import tensorflow as tf

import sestet as snt

HERE, getters = Path(__file__).parent, snt.custom_getters
X = np.sin(np.arange(24, dtype=np.float32)).reshape(3, 8)


def trained(model, only, seed):
    random = np.random.default_rng(seed)
    for path, variable in snt.variables_by_path(model).items():
        if only in path:
            variable.assign(random.normal(0, 0.5, variable.shape))
    return model(X).numpy()


def main():
    model = snt.nets.MLP([4, 2])
    model(X)
    outputs = {None: trained(model, "", seed=0)}
    snt.add_getter(model, getters.quantize(8))
    pruning = snt.add_getter(model, getters.prune(0.5))
    pruning.disable()
    for rank, name in enumerate(["poems", "recipes"], 1):
        snt.add_getter(model, {"linear_0/": getters.lora(rank), ...: getters.non_trainable}, name)
        outputs[name] = trained(model, "_lora_", seed=rank)
    snt.switch_getter(model, None)
    pruning.enable()
    outputs[1] = model(X).numpy()
    pruning.disable()
    snt.switch_getter(model, "recipes")
    (HERE / "attached.pickle").write_bytes(pickle.dumps((model, pruning, outputs), protocol=4))
    tf.train.Checkpoint(model=model).write(HERE / "attached")
    snt.save_weights(model, HERE / "attached.safetensors")


if __name__ == "__main__":
    main()
