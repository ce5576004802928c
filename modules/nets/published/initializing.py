"""Making a new model's variables, each of which starts from its tensor in the files.

The getters are in force from the start. So an eager load quantises one tensor at a time,
and the variables of a getter such as `weight_norm` are derived from the published weights.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Collection, Sequence

import numpy as np
import tensorflow as tf

from ... import errors
from ..._core import context, naming
from ..._core.hints import ShapeLike, Weight
from ..._core.private_tf import tf_variables
from ..._core.request import Request
from ..._core.rules import Policy
from ..._getters import rereading
from ..._getters.lazy import LazyWeight
from ...base import AbstractModule
from ...checkpoints import layouts
from ...checkpoints.assigning import RELEASE_EVERY, out_of_range
from ...checkpoints.files import ProgressBar
from ...checkpoints.formats import safetensors
from ...checkpoints.sources import as_array, nearest
from ...initializers import PartitionInfo
from ...layers import keywords
from ...layers.shapes import sizes_of
from ...transforms import heap, held_weights, virtual_variables
from ...transforms.dry_run import build
from ...transforms.each_weight import paths_of_weights
from .model_type import OUTPUT_TABLE, TABLE, Names
from .new_layers import is_new
from .stored_model import StoredModel, StoredTensor


def start_from(
    model: AbstractModule,
    inputs: Sequence[np.ndarray],
    stored: StoredModel,
    names: Names,
    new_layers: Collection[str],
    advice: str,
) -> None:
    """Connects the model, and moves no state. A tensor's shape is checked before it takes memory.

    Args:
        model: A module that has not been called.
        inputs: The arguments of its first call.
        stored: The files.
        names: What they call the model's variables.
        new_layers: The paths of the layers that keep their own initializers.
        advice: Ends the message about a missing tensor.
    """
    total = stored.bytes_for(names.head, new_layers, _is_tied(model, names))
    with ProgressBar("Loading", total) as bar, rereading.read_only():
        policy = _FromFiles(model, stored, names, new_layers, advice, bar)
        with context.changed(policy=policy):
            if tf.executing_eagerly():
                model(*inputs, **keywords.evaluation_flag(model))
            else:  # A call would leave its ops in the graph, and count as a connected subgraph.
                build(model, *inputs, **keywords.evaluation_flag(model))
    heap.release()
    for path in [*paths_of_weights(model).values(), *held_weights.out_of_reach(model)]:
        if path not in policy.keys and not is_new(path, new_layers):
            raise errors.NotSupportedError(_why_not_loaded(model, path, names))
    stored.refuse_unused({key for keys in policy.keys.values() for key in keys}, names.head)


def _is_tied(model: AbstractModule, names: Names) -> bool:
    """Unless the logits have a kernel of their own, the table may be stored under their name."""
    return getattr(model, "tie_embeddings", False) or not names.keys(OUTPUT_TABLE)


def _why_not_loaded(model: AbstractModule, path: str, names: Names) -> str:
    if not names.keys(path):
        return (
            f"The ModelType {names.model_type.name!r} has no name for {path!r}. Add that path, or "
            "the path of its layer, to its layers. A layer must be Sestet's, not Keras's, and be "
            "constructed in _build or inside snt.scope_of(self)."
        )
    return (
        f"{model.scope_name} cannot start {path!r} from the file. If a getter replaces it by "
        "variables of its own, one of them must have the shape and the initializer that the "
        "getter is given; or else route the getter past it. A Keras layer or a bare tf.Variable "
        "cannot be loaded: use Sestet's layers or add_variable."
    )


class _FromFiles(Policy):
    """Gives each request an initializer that reads the weight's tensor.

    Attributes:
        keys: For the path of each weight that has been read, the keys that may hold its value.
    """

    keeps_weights = True

    def __init__(
        self,
        model: AbstractModule,
        stored: StoredModel,
        names: Names,
        new_layers: Collection[str],
        advice: str,
        bar: ProgressBar,
    ) -> None:
        super().__init__(context.current().rules.policy)
        self.is_rerun = False  # It is a first call, after which the model checks its getter's keys.
        self._scope, self._is_tied = model.scope_name, _is_tied(model, names)
        self._stored, self._names, self._new_layers = stored, names, new_layers
        self._advice, self._bar, self._unreleased = advice, bar, 0
        self.keys: dict[str, list[str]] = {}

    def asked(self, request: Request) -> Request:
        """The getters see the initializer, as in `adapt`, and may start their variables from it."""
        request = super().asked(request)
        path = naming.relative(request.name, self._scope) or request.name
        keys = (
            self._stored.tied_keys() if path == TABLE and self._is_tied else self._names.keys(path)
        )
        if is_new(path, self._new_layers) or not keys:
            return request
        tensor, shape = self._find(path, keys), tuple(request.shape.as_list())
        turn = self._names.turn(path, shape, request.role, tensor.shape)
        self._check(tensor, turn, path)
        # A getter may keep the request, as Bayes by backprop does. That must not keep the files.
        read = functools.partial(_FromFiles._read, weakref.proxy(self), path, keys, turn)
        start = _Start(request.name, shape, request.options.get("initializer"), read)
        options = {**request.options, "initializer": start, "shape": shape, "dtype": request.dtype}
        return request._replace(options=options, getters=(start, *request.getters, _Unmultiplied()))

    def _find(self, path: str, keys: list[str]) -> StoredTensor:
        tensors = self._stored.tensors
        if (key := self._stored.first_of(keys)) is None:
            raise ValueError(
                f"{self._stored.source} lacks the tensor {keys[0]!r}, which the model that its "
                f"config.json describes needs for {path!r}; "
                f"{nearest(keys[0], {x: each.shape for x, each in tensors.items()})}.{self._advice}"
            )
        return tensors[key]

    def _check(self, tensor: StoredTensor, turn: layouts.Turn, path: str) -> None:
        if tensor.shape != turn.theirs:
            raise ValueError(
                f"The config.json of {self._stored.source} does not fit its weights: it needs "
                f"{tensor.key!r} to have shape {turn.theirs}, but the file has {tensor.shape}."
            )
        dtype = tensor.file.dtypes[tensor.key]
        if isinstance(dtype, str) or not dtype.is_floating:
            raise errors.NotSupportedError(
                f"{self._stored.source} stores {tensor.key!r} as {getattr(dtype, 'name', dtype)}. "
                "Load a version of the model that is not quantised, and pass "
                "custom_getter=snt.custom_getters.quantize(8) to save memory."
            )

    def _read(
        self, path: str, keys: list[str], turn: layouts.Turn, dtype: tf.DType, is_quantized: bool
    ) -> tf.Tensor:
        tensor = self._find(path, keys)
        size = tensor.file.size_of(tensor.key)
        if path not in self.keys:  # Each part of a partitioned variable reads the whole.
            self.keys[path] = keys
            self._bar.update(size)
        self._unreleased += size
        if self._unreleased >= RELEASE_EVERY:
            heap.release()
            self._unreleased = 0
        return tf.cast(turn(self._value(tensor, path, dtype, is_quantized)), dtype)

    def _value(
        self, tensor: StoredTensor, path: str, dtype: tf.DType, is_quantized: bool
    ) -> tf.Tensor:
        """The tensor as the file has it, if the variable can hold its numbers."""
        given, read = tf.as_dtype(tensor.file.dtypes[tensor.key]), tensor.read
        if tf.executing_eagerly():  # `convert_to_tensor` would make two copies of the array.
            value = tf.raw_ops.Identity(input=tensor.read())
            read = functools.partial(as_array, value)
        else:
            value = safetensors.as_tensor(*tensor)
        if fault := out_of_range(path, dtype, given, read):
            raise ValueError(f"Cannot load {self._stored.source}: {fault}. Use a wider dtype.")
        if is_quantized and out_of_range(path, tf.int8, given, read):
            raise ValueError(
                f"Cannot load {self._stored.source}: {path!r} is to be quantised, but "
                f"{tensor.key!r} has NaN or infinity. Repair the file, or route quantize past it."
            )
        return value


@dataclasses.dataclass(frozen=True, eq=False)
class _Start:
    """The initializer of one weight.

    It is also the getter next to the variable. There it puts itself back if another getter, such
    as `override_args`, has replaced it.

    Attributes:
        usual: The initializer that the module gave.
        read: Gives the weight in a type, and is told whether it will be quantised.
    """

    name: str
    shape: tuple[int, ...]
    usual: object
    read: Callable[[tf.DType, bool], tf.Tensor]
    is_quantized: bool = False

    def __call__(
        self, shape: ShapeLike, dtype: tf.DType, partition_info: PartitionInfo | None = None
    ) -> tf.Tensor:
        if tuple(partition_info.full_shape if partition_info else shape) != self.shape:
            # A getter's own variable of another shape starts as it would without the files.
            usual = self.usual if callable(self.usual) else None
            options = {"shape": shape, "dtype": dtype, "initializer": usual}
            return virtual_variables.initial_value(self.name, options)
        whole = self.read(tf.as_dtype(dtype), self.is_quantized)
        return tf_variables.part_of(whole, shape, partition_info)

    def _answer(self, request: Request) -> Weight:
        if request.name != self.name:
            return request.pass_on()
        start = dataclasses.replace(self, is_quantized=request.decoder is not None)
        return request.pass_on(initializer=start, shape=request.shape, dtype=request.dtype)

    def is_deterministic(self) -> bool:
        return True


class _Unmultiplied:
    """The getter next to the module. Nobody uses the call's outputs, so it skips lazy products.

    A product with a quantised table of tokens would take several times the table's float size.
    """

    def _answer(self, request: Request) -> Weight:
        weight = request.pass_on()
        return _ZeroProducts(weight) if isinstance(weight, LazyWeight) else weight

    def is_deterministic(self) -> bool:
        return True


class _ZeroProducts(LazyWeight):
    def __init__(self, weight: LazyWeight) -> None:
        super().__init__(weight.shape, weight.dtype)
        self._weight = weight

    def parts(self) -> list[Weight]:
        return [self._weight]

    def dense(self) -> tf.Tensor:
        return self._weight.dense()

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        return self._weight.rows(ids)

    def product(self, inputs: tf.Tensor, transposed: bool) -> tf.Tensor:
        return tf.zeros([*sizes_of(inputs)[:-1], self.shape[0 if transposed else 1]], self.dtype)
