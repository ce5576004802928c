"""What an entry cannot do, and why. Each must fail as it says; docs/modes.md shows this list."""

import contextlib
from typing import NamedTuple

import pytest

CHECKS = {
    "graph": "graph and session",
    "v1": "graph and session, v2 behaviour off",
    "function": "`tf.function`, with the first call there",
    "retrace": "a retrace for an unknown batch size",
    "freed": "a dropped `tf.function` is freed",
    "xla": "XLA",
    "mirrored": "`MirroredStrategy`",
    "checkpoint": "`tf.train.Checkpoint`",
    "saved_model": "SavedModel",
    "deepcopy": "`copy.deepcopy`",
}
WRAPPERS = {
    "vectorized_map": "`tf.vectorized_map`",
    "jacobian": "`GradientTape.jacobian`",
    "second_derivatives": "second derivatives",
    "forward_mode": "forward-mode gradients",
    "remat": "`snt.remat`",
    "use_getter": "`snt.use_getter`",
    "call_with": "`snt.call_with`",
    "intercept": "`snt.intercept`",
    "adapt": "`snt.adapt`",
    "transform": "`snt.transform`",
    "layer_stack": "a layer of `snt.LayerStack`",
    "variable_specs": "`snt.variable_specs`, then `snt.build`",
    "merged": "`snt.adapt` with a getter that changes the result, then `snt.merged`",
    "inner_function": "an inner `tf.function`",
    "while_loop": "a while loop",
    "cond": "`tf.cond`",
    "pickled": "pickle",
    "summary": "`snt.summary`, then a call",
    "round_trip": "training a loaded SavedModel",
}


class Limit(NamedTuple):
    check: str
    entries: tuple
    error: str  # A regular expression for the failure's message.
    reason: str


MOVING_STATE = (
    *("AbstractModule", "BatchNorm", "BatchNormV2", "BatchNormLSTM", "MovingAverage"),
    *("SpectralNormWrapper", "nets.ConvNet2D", "nets.VectorQuantizerEMA"),
    *("custom_getters.chain", "custom_getters.spectral_norm", "next_seed"),
    "custom_getters.WeightRequest",
)

LIMITS = [
    Limit(
        "xla",
        ("DenseFeatures (categorical columns)",),
        "unsupported operations",
        "XLA has no strings, tables or sparse look-ups. Call it outside the compiled function.",
    ),
    Limit(
        "mirrored",
        ("Linear (partitioned)",),
        r"It has \['linear/b:0', 'linear/w:0'\]",
        "The strategy ignores partitioners, so the variable is whole.",
    ),
    Limit(
        "vectorized_map",
        MOVING_STATE,
        "cannot move state inside tf.vectorized_map",
        "State cannot move for all examples at once: call the module as for evaluation.",
    ),
    Limit(
        "vectorized_map",
        ("clip_gradient",),
        "Take the gradient inside the map",
        "The map would skip the clipping: take the gradient inside it.",
    ),
    Limit(
        "forward_mode",
        ("clip_gradient",),
        "no meaning in forward mode",
        "No gradient flows back to be clipped.",
    ),
    *(
        Limit(
            check,
            ("DenseFeatures (categorical columns)",),
            "no entry for: SparseSegmentMeanGrad",
            "TensorFlow cannot differentiate the gradient of a sparse look-up.",
        )
        for check in ("second_derivatives", "forward_mode")
    ),
    *(
        Limit(check, ("Linear (partitioned)",), "'linear/w(:0)?'", "The variable is whole.")
        for check in ("transform", "layer_stack")
    ),
    Limit(
        "layer_stack",
        ("RNNCellWrapper",),
        "made with tf.Variable",
        "A Keras layer's variables cannot be stacked.",
    ),
    Limit(
        "layer_stack",
        ("custom_getters.bayes_by_backprop", "custom_getters.bayes_by_backprop (sampling)"),
        "KL cost of one layer only",
        "The KL cost would be one layer's.",
    ),
    Limit(
        "merged",
        ("custom_getters.bayes_by_backprop (sampling)", "custom_getters.lora (dropout)"),
        r"\('merged', 0\)",
        "A merged weight is fixed, and draws nothing.",
    ),
    Limit(
        "merged",
        ("use_getter", "call_with"),
        r"\('merged', [01]\)",
        "What changes a stored weight in a call then changes the merged one, adapter included.",
    ),
    Limit(
        "pickled",
        ("Linear (partitioned)",),
        "Can't (pickle|get) local object",
        "TensorFlow's partitioners are local functions: use `cloudpickle`.",
    ),
]


def expectation(name, check):
    """A context in which the check must pass, or else fail in the way that is listed."""
    assert check in CHECKS | WRAPPERS
    for limit in LIMITS:
        if limit.check == check and name in limit.entries:
            return pytest.raises(Exception, match=limit.error)
    return contextlib.nullcontext()


def support_table():
    rows = ["| check | passes for | why not |", "|---|---|---|"]
    for check, title in (CHECKS | WRAPPERS).items():
        limits = [limit for limit in LIMITS if limit.check == check]
        names = ", ".join(_as_code(name) for limit in limits for name in limit.entries)
        reasons = " ".join(limit.reason for limit in limits)
        rows.append(
            f"| {title} | all but {names} | {reasons} |" if limits else f"| {title} | all | |"
        )
    return "\n".join(rows) + "\n"


def _as_code(name):
    public, space, remark = name.partition(" ")
    return f"`{public}`{space}{remark}"
