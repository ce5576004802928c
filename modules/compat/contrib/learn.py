"""`tf.contrib.learn`: what it shared with `tf.train` and `tf.estimator`, and its data readers."""

import tensorflow as tf

from .. import _tf_internals
from ..namespaces import Namespace, pick, pick_lazily
from . import mnist, vocabulary
from .parts import part


class ModeKeys:
    """The modes in which a model runs, with the values that `tf.estimator` gives them."""

    TRAIN = "train"
    EVAL = "eval"
    INFER = "infer"


def package() -> Namespace:
    """The package."""
    members = {
        "ModeKeys": ModeKeys,
        "datasets": part("learn.datasets", {"base": mnist.reader(), "mnist": mnist.reader()}),
        "preprocessing": part(
            "learn.preprocessing",
            pick(vocabulary, "CategoricalVocabulary VocabularyProcessor tokenizer"),
        ),
        **pick(tf.compat.v1.train, "NanLossDuringTrainingError"),
        **pick_lazily(lambda: tf.compat.v1.estimator, "RunConfig"),
    }
    files = _tf_internals.session_files()
    return part("learn", members, folders={"learn": ""}, real_files=files)
