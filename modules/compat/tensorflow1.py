"""What an old program gets for `import tensorflow`."""

import contextlib
import importlib
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import tensorflow as tf

from .._core.hints import Weight
from ..transforms.use_getter import use_getter
from . import _tf_internals, contrib, old_keras
from .namespaces import Namespace, gone

VERSION = "1.15.5"
GONE = {
    "estimator": "In place of an Estimator, train with tf.train.MonitoredTrainingSession.",
    "examples": "Load MNIST with tf.keras.datasets.mnist.load_data().",
}
_GET_VARIABLE = tf.compat.v1.get_variable
_while_mocked = contextlib.ExitStack()


class _TensorFlow1(Namespace):
    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "get_variable":
            _replace_get_variable(value)


def _replace_get_variable(function: Callable[..., Weight]) -> None:
    """Learned optimizers mock `tf.get_variable`, and expect that to reach inside modules."""
    tf.compat.v1.get_variable = function
    _while_mocked.close()
    if function is not _GET_VARIABLE:
        # Without a getter, modules would read cached variables and never call the mock.
        _while_mocked.enter_context(use_getter(lambda get, *args, **kwargs: get(*args, **kwargs)))


def _missing(name: str) -> NoReturn:
    if name in GONE:
        gone(f"tf.{name}", GONE[name])
    raise AttributeError(f"module 'tensorflow' has no attribute {name!r}")


def activate() -> types.ModuleType:
    """Turns TensorFlow 2's behaviour off, completes `compat.v1`, and returns it as TensorFlow 1."""
    # Importing `tensorflow.compat.v1` by name runs its file a second time. Do that now, or a later
    # import would undo the changes below.
    first_copy = tf.compat.v1
    v1: Any = importlib.import_module("tensorflow.compat.v1")
    importlib.import_module("tensorflow.compat.v2")
    with _tf_internals.deprecation.silence():
        v1.disable_v2_behavior()
    warnings.filterwarnings("ignore", r"`(tf\.layers|tf\.nn\.rnn_cell|layer)\.\w+` is deprecated")
    _tf_internals.restore_moved_names(contrib.defun)

    keras, layers = old_keras.keras(), old_keras.layers()
    for copy in (first_copy, v1):
        copy.keras, copy.layers = keras, layers
    v1.nn.rnn_cell = old_keras.rnn_cell()

    members = {name: getattr(v1, name) for name in dir(v1) if not name.startswith("_")}
    members.update(
        VERSION=VERSION,
        compat=tf.compat,
        contrib=contrib.package(),
        core=sys.modules["tensorflow.core"],
        python=sys.modules["tensorflow.python"],
        pywrap_tensorflow=_tf_internals.pywrap_tensorflow,
        version=Namespace("tensorflow.version", {**vars(v1.version), "VERSION": VERSION}),
    )
    module = _TensorFlow1("tensorflow", members, _missing)
    vars(module).update({key: value for key, value in vars(tf).items() if key.startswith("__")})
    vars(module).update(members, __version__=VERSION, __all__=list(members))
    return module
