"""Each getter against NumPy, alone and in each pair: constructed, adapted, saved and exported."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.getters.helpers import Gain, X, close, getters, in_session, shake, trainable_paths
from tests.support import MODES, Mode


def lengths(w):
    return np.linalg.norm(w, axis=0)


def spectral(w, own):
    v = own("u0") @ w.T
    return w / np.linalg.norm(v / np.linalg.norm(v) @ w)


def low_rank(w, own):
    return w + 1.5 * own("w_lora_a") @ own("w_lora_b")


def dora(w, own):
    return low_rank(w, own) * (lengths(w) + own("w_lora_m")) / lengths(low_rank(w, own))


def four_bits(w, own):
    return (np.concatenate([w[0] % 16, w[0] // 16])[:3] - 8.0) * own("w_scale")[0]


KINDS = {
    "q8": (getters.quantize(8), lambda w, own: w[0, :3] * own("w_scale")[0]),
    "q4": (getters.quantize(4), four_bits),
    "spectral": (getters.spectral_norm(), spectral),
    "length": (getters.weight_norm(), lambda w, own: w * own("w_length") / lengths(w)),
    "lora": (getters.lora(2, alpha=3, dropout=0.5), low_rank),
    "dora": (getters.lora(2, alpha=3, dora=True), dora),
    "prune": (getters.prune(0.25), lambda w, own: w * own("w_mask")),
    "average": (getters.running_average(), lambda w, own: own("w_average", w)),
    "gain": (Gain(2.0), lambda w, own: w * (1 + 2 * own("w_gain"))),
    "mixed": (getters.mixed_precision(), lambda w, own: w),
}
EXCLUSIVE = [{"q8", "q4"}, {"lora", "dora"}]
PAIRS = [pair for pair in itertools.combinations(KINDS, 2) if set(pair) not in EXCLUSIVE]


def chains_for(mode_name):
    """Eagerly both orders of each pair. The other modes have one, and take turns."""
    turn = MODES.index(mode_name)
    pairs = [pair[:: (-1) ** (index + turn)] for index, pair in enumerate(PAIRS)]
    reverse = [pair[::-1] for pair in pairs] if mode_name == "eager" else []
    return {"-".join(each): each for each in [*zip(KINDS), *pairs, *reverse]}


def in_numpy(name, chain, values):
    w = values[f"{name}/w"]
    for kind in sorted(chain, key=lambda kind: not kind.startswith("q")):
        is_averaged = "average" in chain[: chain.index(kind)]  # As are the getter's own variables.

        def own(leaf, default=None, is_averaged=is_averaged):
            plain = values.get(f"{name}/{leaf}", default)
            return values.get(f"{name}/{leaf}_average", plain) if is_averaged else plain

        w = KINDS[kind][1](w, own)
    return X @ w


def model_of(chains, routes=None):
    def build(x):
        with getters.evaluating():
            return tf.stack([snt.Linear(4, use_bias=False, name=name)(x) for name in chains])

    return snt.Module(build, routes)


def chained(kinds):
    return getters.chain(*(KINDS[kind][0] for kind in kinds))


@pytest.mark.parametrize("mode_name", MODES)
@pytest.mark.filterwarnings("ignore:.*before any power iteration")
def test_alone_and_in_each_pair(mode_name, tmp_path):
    chains = list(chains_for(mode_name).items())
    size = 3 if mode_name == "graph" else len(chains)  # Each new run prepares its whole graph.
    for start in range(0, len(chains), size):
        with Mode(mode_name) as mode:
            check(mode, dict(chains[start : start + size]), tmp_path)


def check(mode, chains, tmp_path):
    constructed = model_of(chains, {f"{name}/": chained(each) for name, each in chains.items()})
    adapted, plain = model_of(chains), model_of(chains)
    run_constructed, run_plain = map(mode.compile, (constructed, plain))
    for model in constructed, adapted, plain:
        model(tf.constant(X))
    values = shake(constructed, mode=mode)
    expected = [in_numpy(name, each, values) for name, each in chains.items()]
    close(run_constructed(X), expected, 1e-4)

    # An average that is added first has the weight too, which a later getter may freeze.
    cuts = {name: 2 if each[0] == "average" else 1 for name, each in chains.items()}
    adapted = snt.adapt(adapted, {f"{k}/": chained(each[: cuts[k]]) for k, each in chains.items()})
    adapted = snt.adapt(adapted, {f"{k}/": chained(each[cuts[k] :]) for k, each in chains.items()})
    run_adapted = mode.compile(adapted)
    assert trainable_paths(adapted) == trainable_paths(constructed)
    mode.evaluate([])
    with in_session(mode):
        path = snt.save_weights(constructed, tmp_path / "constructed.safetensors")
        assert snt.load_weights(adapted, path) == []
        close(run_adapted(X), expected, 1e-4)
        with getters.evaluating():
            snt.load_weights(plain, mode.evaluate(snt.effective_weights(adapted)))
        close(run_plain(X), expected, 1e-4)
        shake(constructed, mode=mode, seed=2)
        snt.load_weights(constructed, snt.save_weights(adapted, tmp_path / "adapted"))
        close(run_constructed(X), expected, 1e-4)
