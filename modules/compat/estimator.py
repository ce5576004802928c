"""`tf.estimator`, which lives on in the package tensorflow-estimator."""

import functools
from collections.abc import Mapping

import tensorflow as tf

from . import _tf_internals
from .namespaces import Namespace, from_extra, is_installed, needs_extra, pick, placeholder

_PACKAGE = "tensorflow_estimator"
_HOOKS = (
    "CheckpointSaverHook CheckpointSaverListener FeedFnHook FinalOpsHook GlobalStepWaiterHook "
    "LoggingTensorHook NanLossDuringTrainingError NanTensorHook ProfilerHook SecondOrStepTimer "
    "SessionRunArgs SessionRunContext SessionRunHook SessionRunValues StepCounterHook "
    "StopAtStepHook SummarySaverHook VocabInfo"
)
_FOLDERS = ("experimental", "export", "inputs", "tpu")


class ModeKeys:
    """The modes in which an Estimator runs a model."""

    TRAIN = "train"
    EVAL = "eval"
    PREDICT = "infer"


def _placeholders(path: str, members: Mapping[str, object]) -> Namespace:
    """Names that can be imported and subclassed, and ask for the extra once they are called."""

    def find(name: str) -> object:
        if name in _FOLDERS:
            return _placeholders(f"{path}.{name}", {})
        return placeholder(name, needs_extra(f"tf.{path}.{name}"))

    return Namespace(f"tensorflow.{path}", members, find)


def _member(version: str, name: str) -> object:
    # The package marks every name as deprecated, and would say so at each use.
    with _tf_internals.without_deprecation_marks():
        api = from_extra(f"{_PACKAGE}.python.estimator.api._{version}.estimator", "tf.estimator")
    return getattr(api, name)


def package(version: str) -> Namespace:
    """`tf.estimator` of `compat.v1` or `compat.v2`. Nothing is imported until it is used."""
    always = pick(tf.compat.v1.train, _HOOKS)
    if not is_installed(_PACKAGE):
        return _placeholders("estimator", {**always, "ModeKeys": ModeKeys})
    load = functools.partial(_member, version)
    return Namespace("tensorflow.estimator", always, load)
