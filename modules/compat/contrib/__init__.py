"""The parts of `tf.contrib` that research code uses. Most are other names for what is kept."""

import functools
import importlib
import types
from collections.abc import Callable

import tensorflow as tf

from ...layers.spatial import resampler
from .. import _tf_internals
from ..namespaces import Lazy, Namespace, from_extra, pick, pick_lazily
from . import distributions, eager, framework, layers, learn, nn, rnn
from .hparams import HParams
from .parts import part, refuse

_v1 = tf.compat.v1
_SLIM_NETS = (
    "alexnet inception inception_v1 inception_v2 inception_v3 overfeat resnet_utils resnet_v1 "
    "resnet_v2 vgg"
)


def _in_slim(*files: str) -> Callable[[str], object]:
    """For `part`: finds a name in the first of tf-slim's files that has it."""

    def source(wanted: str) -> object:
        modules = (from_extra(f"tf_slim.{file}".rstrip("."), wanted) for file in files)
        return next((each for each in modules if hasattr(each, wanted.rpartition(".")[2])), None)

    return source


def _slim_files(folder: str, names: str) -> dict[str, object]:
    load = functools.partial(from_extra, wanted="tf.contrib")
    return {n: Lazy(functools.partial(load, f"tf_slim.{folder}.{n}")) for n in names.split()}


def _slim() -> types.ModuleType:
    slim = from_extra("tf_slim", "tf.contrib.slim")
    for net in _SLIM_NETS.split():  # They were attributes of `slim.nets`.
        importlib.import_module(f"tf_slim.nets.{net}")
    vars(slim)["python"] = Namespace("tensorflow.contrib.slim.python", {"slim": slim})
    return slim


def _layers() -> Namespace:
    members = {
        **pick(layers, " ".join(layers.__all__)),
        **pick(_v1.nn, "safe_embedding_lookup_sparse"),
    }
    files = _slim_files("layers", "layers normalization optimizers rev_block_lib summaries utils")
    return part("layers", members, _in_slim(""), {"layers": "initializers regularizers"}, files)


def _metrics() -> Namespace:
    members = {
        **pick(_v1, "confusion_matrix"),
        **pick(_v1.sets, "set_difference set_intersection set_size set_union"),
    }
    source = _in_slim("metrics", "metrics.metric_ops", "metrics.classification")
    return part("metrics", members, source, {"metrics": "classification", "ops": "metric_ops"})


def _training() -> Namespace:
    source = _in_slim("training.training", "training.evaluation")
    members = {"HParams": HParams, **pick(_v1.train, "checkpoints_iterator")}
    return part("training", members, source, {"training": "evaluation hparam training"})


def _summary() -> Namespace:
    ops = _tf_internals.summary_ops_v2
    members = {
        **pick(
            ops,
            "SummaryWriter always_record_summaries audio create_file_writer eval_dir flush generic "
            "histogram image import_event initialize never_record_summaries scalar "
            "record_summaries_every_n_global_steps should_record_summaries "
            "summary_writer_initializer_op",
        ),
        "all_summary_ops": ops.all_v2_summary_ops,
        "create_summary_file_writer": ops.create_file_writer,
        "flush": ops.legacy_raw_flush,
        "graph": ops.graph_v1,
    }
    return part("summary", members)


def _seq2seq() -> Namespace:
    from . import seq2seq  # Its cells need `tf.nn.rnn_cell`, which is slow to import.

    files = "attention_wrapper basic_decoder beam_search_decoder decoder helper loss"
    return part("seq2seq", pick(seq2seq, " ".join(seq2seq.__all__)), folders={"ops": files})


def _legacy_seq2seq() -> Namespace:
    from .seq2seq import unrolled

    members = pick(unrolled, "rnn_decoder sequence_loss sequence_loss_by_example")
    return part("legacy_seq2seq", members, folders={"ops": "seq2seq"})


def _data() -> Namespace:
    members = {
        "batch_and_drop_remainder": lambda batch_size: lambda data: data.batch(batch_size, True),
        "padded_batch_and_drop_remainder": lambda batch_size, padded_shapes, padding_values=None: (
            lambda data: data.padded_batch(batch_size, padded_shapes, padding_values, True)
        ),
    }
    return part("data", members, lambda _: _v1.data.experimental)


def _lookup() -> Namespace:
    ops = _tf_internals.lookup_ops

    def from_tensor(make: Callable[..., object]) -> Callable[..., object]:
        return lambda mapping, *args, **kwargs: make(mapping, *args, **kwargs)

    members = {
        "HashTable": _v1.lookup.StaticHashTable,
        "index_table_from_tensor": from_tensor(ops.index_table_from_tensor),
        "index_to_string_table_from_tensor": from_tensor(ops.index_to_string_table_from_tensor),
    }
    return part("lookup", members, lambda _: ops)


def _tpu() -> Namespace:
    """Programs name these to run on any device, with `use_tpu=False`."""
    names = "InputPipelineConfig RunConfig TPUConfig TPUEstimator TPUEstimatorSpec"
    return part("tpu", pick_lazily(lambda: _v1.estimator.tpu, names), lambda _: _v1.tpu)


def package() -> Namespace:
    """`tf.contrib`."""
    stateless = ["multinomial", "random_normal", "random_uniform", "truncated_normal"]
    parts = {
        "data": Lazy(_data),
        "distribute": part("distribute", pick(_v1.distribute, "OneDeviceStrategy")),
        "distributions": Lazy(distributions.package),
        "eager": Lazy(eager.package),
        "framework": Lazy(framework.package),
        "layers": Lazy(_layers),
        "learn": Lazy(learn.package),
        "legacy_seq2seq": Lazy(_legacy_seq2seq),
        "lookup": Lazy(_lookup),
        "losses": part("losses", {}, _in_slim("losses", "losses.loss_ops")),
        "metrics": Lazy(_metrics),
        "nn": Lazy(nn.package),
        "resampler": part("resampler", {"resampler": resampler}),
        "rnn": Lazy(rnn.package),
        "seq2seq": Lazy(_seq2seq),
        "signal": _v1.signal,
        "slim": Lazy(_slim),
        "staging": part("staging", {"StagingArea": _tf_internals.StagingArea}),
        "stateless": part(
            "stateless",
            {
                f"stateless_{name}": getattr(
                    _v1.random, f"stateless_{name.removeprefix('random_')}"
                )
                for name in stateless
            },
        ),
        "summary": Lazy(_summary),
        "tpu": Lazy(_tpu),
        "training": Lazy(_training),
        "util": part(
            "util",
            {"constant_value": tf.get_static_value, **pick(_v1, "make_ndarray make_tensor_proto")},
        ),
    }
    return Namespace("tensorflow.contrib", parts, refuse)
