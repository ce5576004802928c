"""The features that do not work in some mode, and why. Each must fail in the way that is listed.

docs/modes.md has a row for each of `LIMITS`, and names all other checks as ones that always pass.
"""

import contextlib
from typing import NamedTuple

import pytest

# Each check, with the words by which docs/modes.md refers to it.
CHECKS = {
    "graph": "graph and session",
    "v1": "v2 behaviour off",
    "function": "first called in a `tf.function`",
    "retrace": "retraced for an unknown batch size",
    "freed": "dropped `tf.function` is freed",
    "xla": "XLA",
    "mirrored": "`MirroredStrategy`",
    "checkpoint": "`tf.train.Checkpoint`",
    "saved_model": "exported as a SavedModel",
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
    "layer_stack": "`snt.LayerStack`",
    "variable_specs": "`snt.variable_specs`",
    "merged": "`snt.merged`",
    "inner_function": "nested `tf.function`",
    "while_loop": "`tf.while_loop`",
    "cond": "`tf.cond`",
    "pickled": "`pickle`",
    "summary": "`snt.summary`",
    "round_trip": "trained further after loading",
}
CONVERTERS = {"litert": "LiteRT", "onnx": "ONNX"}  # These run on the entries of shipped.py.
TRACED_ON_A_MESH = ("mesh", "mesh_whole_batch", "mesh_columns", "mesh_rows")
MESHES = dict.fromkeys([*TRACED_ON_A_MESH, "mesh_eager"], "a mesh")  # See sharded.py.
TITLES = CHECKS | WRAPPERS | CONVERTERS | MESHES


class Limit(NamedTuple):
    feature: str  # What the entries have in common, as a user would say it.
    entries: tuple  # Keys of the catalogue, or for a converter those of shipped.py.
    errors: dict  # For each check that they fail, a regular expression for the failure's message.
    outcome: str
    cure: str


CATEGORICAL = ("DenseFeatures (categorical columns)",)
PARTITIONED = ("Linear (partitioned)",)
UPDATING_STATE = (
    *("AbstractModule", "BatchNorm", "BatchNormV2", "BatchNormLSTM", "MovingAverage"),
    *("SpectralNormWrapper", "nets.ConvNet2D", "nets.VectorQuantizerEMA"),
    *("custom_getters.chain", "custom_getters.spectral_norm", "next_seed"),
    "custom_getters.WeightRequest",
)

LIMITS = [
    Limit(
        "updating state: batch norm's statistics, spectral norm's vector, moving averages, "
        "`set_state`",
        UPDATING_STATE,
        {"vectorized_map": "cannot move state inside tf.vectorized_map"},
        "An error, because all examples would write the same variable at once.",
        "Call the module as for evaluation, with `is_training=False`, or use `tf.map_fn`.",
    ),
    Limit(
        "`clip_gradient`",
        ("clip_gradient",),
        {"vectorized_map": "Take the gradient inside the map"},
        "An error if you take the gradient outside the map, which would skip the clipping.",
        "Take the gradient inside the map.",
    ),
    Limit(
        "`clip_gradient`",
        ("clip_gradient",),
        {"forward_mode": "no meaning in forward mode"},
        "An error, because no gradient flows back to be clipped.",
        "Use a `GradientTape`.",
    ),
    Limit(
        "categorical columns in `DenseFeatures`",
        CATEGORICAL,
        {"xla": "unsupported operations"},
        "An error, because XLA has no strings, tables or sparse look-ups.",
        "Call `DenseFeatures` outside the compiled function.",
    ),
    Limit(
        "categorical columns in `DenseFeatures`",
        CATEGORICAL,
        dict.fromkeys(
            ["second_derivatives", "forward_mode"], "no entry for: SparseSegmentMeanGrad"
        ),
        "An error, because TensorFlow cannot differentiate the gradient of a sparse look-up.",
        "Differentiate with respect to the layer's output instead of its tables.",
    ),
    Limit(
        "partitioned variables",
        PARTITIONED,
        {
            "mirrored": r"It has \['linear/b:0', 'linear/w:0'\]",
            **dict.fromkeys([*MESHES, "transform", "layer_stack"], "'linear/w(:0)?'"),
        },
        "The partitioner is ignored.",
        "Expect one whole variable, such as `w`, in place of its parts.",
    ),
    Limit(
        "partitioned variables",
        PARTITIONED,
        {"pickled": "Can't (pickle|get) local object"},
        "An error, because TensorFlow's partitioners are local functions.",
        "Use `cloudpickle`.",
    ),
    Limit(
        "Keras layers, as in `RNNCellWrapper`",
        ("RNNCellWrapper",),
        {"layer_stack": "made with tf.Variable"},
        "An error, because a Keras layer's variables cannot be stacked.",
        "Use `snt.Sequential` or `snt.DeepRNN`.",
    ),
    Limit(
        "Bayes by backprop",
        ("custom_getters.bayes_by_backprop", "custom_getters.bayes_by_backprop (sampling)"),
        {"layer_stack": "KL cost of one layer only"},
        "An error, because the KL cost would count only one layer.",
        "Use `snt.Sequential`.",
    ),
    Limit(
        "random getters: Bayes by backprop's samples, LoRA's dropout",
        ("custom_getters.bayes_by_backprop (sampling)", "custom_getters.lora (dropout)"),
        {"merged": r"\('merged', 0\)"},
        "The merged weights are fixed, so the noise is gone.",
        "Keep the unmerged module for training and sampling.",
    ),
    Limit(
        "`use_getter` or `call_with` around a call",
        ("use_getter", "call_with"),
        {"merged": r"\('merged', [01]\)"},
        "They now change the merged weight, adapter included, instead of only the base weight.",
        "Use them on the unmerged module.",
    ),
    Limit(
        "`DenseFeatures`",
        ("DenseFeatures", *CATEGORICAL),
        dict.fromkeys(MESHES, "cannot run on a mesh, because DTensor has none of the sparse ops"),
        "An error, because DTensor has no sparse ops or tables.",
        "Turn the features into numbers and ids beforehand, and use `snt.Embed`.",
    ),
    Limit(
        "`ACTCore`, `BatchNormLSTM` with `max_unique_stats` above 1",
        ("ACTCore", "BatchNormLSTM"),
        dict.fromkeys(TRACED_ON_A_MESH, "cannot run on a mesh, because DTensor cannot differ"),
        "An error in a `tf.function`, where DTensor cannot differentiate loops and branches.",
        "Call the core eagerly.",
    ),
    Limit(
        "a NumPy array or `tf.constant` in your own ops",
        ("GridWarper",),
        {"mesh_eager": "got a regular tensor"},
        "An error in an eager call, unless it is a scalar or a few integers.",
        "Use a `tf.function`, or pass the array to the module as an argument.",
    ),
    Limit(
        "your own stateless random draw",
        ("next_seed",),
        dict.fromkeys(["mesh", "mesh_columns", "mesh_rows"], r"(?s)Not equal.*\('outputs', 0\)"),
        "In a `tf.function` it may be drawn in parts, which gives other numbers than one device.",
        "Give the draw a replicated layout with `dtensor.relayout`.",
    ),
    Limit(
        "indexing with `None` in your own code, as in `mask[:, None, None, :]`",
        ("MultiHeadAttention (indexed mask)",),
        {"litert": "TF Select ops: StridedSlice"},
        "The converter refuses it if the tensor has two unknown sizes.",
        "Use `tf.expand_dims`.",
    ),
    Limit(
        "`dynamic_unroll` of a plain LSTM or GRU, converted from a `tf.function`",
        ("LSTM (whole sequence)",),
        {"onnx": "No Op registered for (PartitionedCall|PreventGradient)"},
        "The model does not load, because tf2onnx cannot convert the passes that XLA compiles.",
        "Pass `whole_sequence=False`.",
    ),
    Limit(
        "`generate` with sampling",
        ("nets.generate (sampling)",),
        {"litert": "TF Select ops: .*StatelessRandom"},
        "The converter refuses it, because LiteRT has no stateless random ops.",
        "Convert a call of the model with its `cache`, and sample in your application.",
    ),
    Limit(
        "`generate`",
        ("nets.generate", "nets.generate (beams)", "nets.generate (sampling)"),
        {"onnx": "expected type resource != float"},
        "An error, because tf2onnx cannot freeze the weights in the function that XLA compiles.",
        "Convert a call of the model with its `cache`, and write the loop in your application.",
    ),
]


def expectation(name, check):
    """A context in which the check must pass, or else fail in the way that is listed."""
    assert check in TITLES
    for limit in LIMITS:
        if check in limit.errors and name in limit.entries:
            return pytest.raises(Exception, match=limit.errors[check])
    return contextlib.nullcontext()


def table_of_limits():
    """`LIMITS`, as docs/modes.md shows them."""
    rows = ["| feature | with | what happens | what to do |", "|---|---|---|---|"]
    for limit in LIMITS:
        where = ", ".join(dict.fromkeys(TITLES[check] for check in limit.errors))
        rows.append(f"| {limit.feature} | {where} | {limit.outcome} | {limit.cure} |")
    return "\n".join(rows) + "\n"
