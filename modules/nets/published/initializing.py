"""Making a new model's variables, each of which starts from its tensor in the files.

The getters are in force from the start. So a quantised model never has all its floats in memory,
and the variables of a getter such as `weight_norm` are derived from the published weights.
"""

from collections.abc import Collection, Sequence

import numpy as np
import tensorflow as tf

from ... import errors
from ..._core import naming
from ..._core.hints import Initializer, ShapeLike, Weight
from ..._core.private_tf import tf_variables
from ..._core.request import Request
from ..._getters.weight_getter import WeightGetter
from ...base import AbstractModule
from ...checkpoints import layouts
from ...checkpoints.assigning import out_of_range
from ...checkpoints.files import ProgressBar
from ...checkpoints.formats import safetensors
from ...checkpoints.sources import nearest
from ...custom_getters import evaluating
from ...initializers import PartitionInfo
from ...layers import keywords
from ...transforms import held_weights
from ...transforms.dry_run import build
from ...transforms.each_weight import paths_of_weights
from ...transforms.use_getter import use_getter
from .model_type import OUTPUT_TABLE, TABLE, Names
from .stored_model import StoredModel, StoredTensor


def start_from(
    model: AbstractModule,
    inputs: Sequence[np.ndarray],
    stored: StoredModel,
    names: Names,
    new_layers: Collection[str],
    advice: str,
) -> None:
    """Connects the model. A tensor's shape is checked before its variable takes any memory.

    Args:
        model: A module that has not been called.
        inputs: The arguments of its first call.
        stored: The files.
        names: What they call the model's variables.
        new_layers: The paths of the layers that keep their own initializers.
        advice: Ends the message about a missing tensor.
    """
    total = sum(each.file.size_of(each.key) for each in stored.tensors.values())
    with ProgressBar("Loading", total) as bar:
        getter = _FromFiles(model, stored, names, new_layers, advice, bar)
        with use_getter({AbstractModule: getter}), evaluating():
            if tf.executing_eagerly():
                model(*inputs, **keywords.evaluation_flag(model))
            else:  # A call would leave its ops in the graph, and count as a connected subgraph.
                build(model, *inputs, **keywords.evaluation_flag(model))
    for path in [*paths_of_weights(model).values(), *held_weights.out_of_reach(model)]:
        if path not in getter.keys and not getter.is_new(path):
            raise errors.NotSupportedError(_why_not_loaded(model, path, names))
    stored.refuse_unused({key for path in getter.keys for key in getter.keys[path]}, names.head)


def _why_not_loaded(model: AbstractModule, path: str, names: Names) -> str:
    if not names.keys(path):
        return (
            f"The ModelType {names.model_type.name!r} has no name for {path!r}. Add that path, or "
            "the path of its layer, to its layers."
        )
    return (
        f"{model.scope_name} cannot start {path!r} from the file. If a getter replaces it by "
        "variables of its own, load the model without that getter, and then use snt.adapt. A "
        "Keras layer or a bare tf.Variable cannot be loaded: use Sestet's layers or add_variable."
    )


class _FromFiles(WeightGetter, kind="from_pretrained"):
    """Stands next to the variables, and gives each an initializer that reads its tensor.

    Attributes:
        keys: For the path of each variable that it has served, the keys that may hold its value.
    """

    def __init__(
        self,
        model: AbstractModule,
        stored: StoredModel,
        names: Names,
        new_layers: Collection[str],
        advice: str,
        bar: ProgressBar,
    ) -> None:
        self._scope = model.scope_name
        # Unless the logits have a kernel of their own, the table may be stored under their name.
        self._is_tied = getattr(model, "tie_embeddings", False) or not names.keys(OUTPUT_TABLE)
        self._stored, self._names, self._new_layers = stored, names, new_layers
        self._advice, self._bar = advice, bar
        self.keys: dict[str, list[str]] = {}

    def is_new(self, path: str) -> bool:
        """Whether the variable belongs to a layer that the file does not fill."""
        return path in self._new_layers or path.rpartition("/")[0] in self._new_layers

    def _answer(self, request: Request) -> Weight:
        path = naming.relative(request.name, self._scope) or request.name
        keys = (
            self._stored.tied_keys() if path == TABLE and self._is_tied else self._names.keys(path)
        )
        if request.is_companion or self.is_new(path) or not keys:
            return request.pass_on()
        tensor, shape = self._find(path, keys), tuple(request.shape.as_list())
        turn = self._names.turn(path, shape, request.role, tensor.shape)
        self._check(tensor, turn, path)
        self.keys[path] = keys
        start = self._initializer(tensor, turn, path)
        return request.pass_on(initializer=start, shape=shape, dtype=request.dtype)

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

    def _initializer(self, tensor: StoredTensor, turn: layouts.Turn, path: str) -> Initializer:
        def initialize(
            shape: ShapeLike, dtype: tf.DType, partition_info: PartitionInfo | None = None
        ) -> tf.Tensor:
            given = tf.as_dtype(tensor.file.dtypes[tensor.key])
            if fault := out_of_range(path, tf.as_dtype(dtype), given, tensor.read):
                raise ValueError(f"Cannot load {self._stored.source}: {fault}. Use a wider dtype.")
            whole = tf.cast(turn(safetensors.as_tensor(*tensor)), dtype)
            self._bar.update(tensor.file.size_of(tensor.key))
            return tf_variables.part_of(whole, shape, partition_info)

        return initialize
