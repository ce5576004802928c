"""What an old program gets for `import tensorflow`."""

import contextlib
import importlib
import itertools
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .._core.hints import Weight
from ..transforms.use_getter import BlockGetter, applying
from . import _tf_internals, contrib, eager_collections, estimator, old_keras, sizes
from .contrib import eager, mnist
from .namespaces import Namespace, is_installed

VERSION = "1.15.5"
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
        plain = BlockGetter(lambda get, *args, **kwargs: get(*args, **kwargs))
        _while_mocked.enter_context(applying(plain))


def activate() -> types.ModuleType:
    """Turns TensorFlow 2's behaviour off, completes `compat.v1`, and returns it as TensorFlow 1."""
    # Importing `tensorflow.compat.v1` by name runs its file a second time. Do that now, or a later
    # import would undo the changes below.
    first_copies = tf.compat.v1, tf.compat.v2
    v1: Any = importlib.import_module("tensorflow.compat.v1")
    v2: Any = importlib.import_module("tensorflow.compat.v2")
    with _tf_internals.deprecation.silence():
        v1.disable_v2_behavior()
    warnings.filterwarnings("ignore", r"`(tf\.layers|tf\.nn\.rnn_cell|layer)\.\w+` is deprecated")
    eager_collections.restore()
    sizes.restore()

    in_v1 = {
        "Tensor": _tf_internals.unify_tensor_class(),
        "VERSION": VERSION,
        "__version__": VERSION,
        "estimator": estimator.package("v1"),
        "keras": old_keras.keras(),
        "layers": old_keras.layers(),
        "version": Namespace("tensorflow.version", {**vars(v1.version), "VERSION": VERSION}),
    }
    in_v2 = {"estimator": estimator.package("v2")}
    if is_installed("tf_keras"):
        in_v2["keras"] = old_keras.keras_of_version_2()
    for copies, names in (((first_copies[0], v1), in_v1), ((first_copies[1], v2), in_v2)):
        for copy, (name, value) in itertools.product(copies, names.items()):
            setattr(copy, name, value)
    tf.estimator = in_v1["estimator"]  # Releases of TensorFlow Hub name it as they are imported.
    v1.nn.rnn_cell = old_keras.rnn_cell()
    v1.config.experimental_list_devices = eager.list_devices
    _tf_internals.restore_moved_names(eager.defun)
    _tf_internals.prepare_for_estimator()

    members = {name: getattr(v1, name) for name in dir(v1) if not name.startswith("_")}
    members.update(
        compat=tf.compat,
        contrib=contrib.package(),
        core=sys.modules["tensorflow.core"],
        estimator=in_v1["estimator"],
        examples=mnist.examples(),
        python=sys.modules["tensorflow.python"],
        pywrap_tensorflow=_tf_internals.pywrap_tensorflow,
    )
    module = _TensorFlow1("tensorflow", members)
    vars(module).update({key: value for key, value in vars(tf).items() if key.startswith("__")})
    vars(module).update(members, __version__=VERSION, __all__=list(members))
    return module
