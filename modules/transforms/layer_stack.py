"""Many copies of one layer, run as one loop."""

from collections.abc import Callable
from itertools import starmap

import tensorflow as tf

from .._core import context, holdings, meshes, seeds, state
from .._core.hints import Argument, CustomGetter, Layer, Nest
from .._core.private_tf import tf_functions, tf_graphs, tf_tapes
from .._core.store import StoredVariable
from ..base import AbstractModule, Module
from ..util import scope_of
from . import remat as recomputation
from . import virtual_variables
from .slicing import OneLayer

Tensors = list[tf.Tensor]
Slices = dict[StoredVariable, tf.Tensor]  # One layer's part of some variables.


class LayerStack(AbstractModule):
    """Runs independently initialised copies of a layer in turn, as one loop.

    Each variable is stored once, with a leading axis for the layer, and the size of a trace does
    not depend on the depth. Each copy has its own state and dropout masks. The layer and its
    getters, initializers, regularizers and constraints see one copy's weights. A module that was
    constructed outside `make_layer` is shared by all copies.

    Initial values must come from an initializer. A value that was drawn beforehand would make all
    copies start the same, and is refused. Keras layers, `tf.Variable` and Bayes by backprop are
    refused inside the layer too, and partitioners are ignored.

    The loop is unrolled on a mesh, and under `intercept`, `tf.vectorized_map` and forward-mode
    differentiation. It is also unrolled with `remat=True` in a graph that uses TensorFlow 1's
    control flow. The spec of `custom_getters.shard` is that of one copy's weight.

    Args:
        make_layer: Constructs the layer, a module or a function. It is called once.
        num_layers: The number of copies.
        remat: Whether the backward pass recomputes each layer's activations. See `snt.remat`.
        name: The module's name.
        custom_getter: A getter, or a dict of them.

    >>> stack = snt.LayerStack(lambda: snt.nets.MLP([8, 4]), num_layers=12)
    >>> stack(tf.ones([1, 4])).shape
    TensorShape([1, 4])
    >>> snt.variables_by_path(stack)["mlp/linear_0/w"].shape
    TensorShape([12, 4, 8])
    """

    # The layer's attributes have stand-ins, which a `tf.Module` would take for more variables.
    _TF_MODULE_IGNORED_PROPERTIES = AbstractModule._TF_MODULE_IGNORED_PROPERTIES | {"_layer"}

    def __init__(
        self,
        make_layer: Callable[[], Layer],
        num_layers: int,
        remat: bool = False,
        name: str = "layer_stack",
        custom_getter: CustomGetter = None,
    ) -> None:
        if not callable(make_layer) or isinstance(make_layer, AbstractModule):
            raise TypeError(
                f"{name} takes a function that constructs a layer, such as "
                f"`lambda: snt.Linear(8)`, but got {make_layer!r}."
            )
        if isinstance(num_layers, bool) or not hasattr(num_layers, "__index__") or num_layers < 1:
            raise ValueError(f"{name}: num_layers must be 1 or more, but got {num_layers!r}.")
        super().__init__(name=name, custom_getter=custom_getter)
        self._initialized_scope().record.keep_module()
        self._num_layers, self._remat = int(num_layers), remat
        with scope_of(self), self._one_layer(0, {}).running():
            self._layer = self._checked_layer(make_layer())

    def _checked_layer(self, layer: Layer) -> Layer:
        if not callable(layer) or isinstance(layer, type):
            raise TypeError(
                f"{self.scope_name}: make_layer must return a layer, but gave {layer!r}."
            )
        record = holdings.record_of(layer)
        if record and not record.lies_in(self._initialized_scope().record):
            raise ValueError(
                f"{self.scope_name}: make_layer returned {record.scope_name}, which was "
                "constructed elsewhere, so all layers would share its weights. Construct it in "
                "make_layer."
            )
        return layer if isinstance(layer, AbstractModule) else Module(layer, name="layer")

    def _build(self, inputs: Nest, *args: Argument, **kwargs: Argument) -> Nest:
        """Gives `inputs` to the first layer, and each layer's outputs to the next.

        Args:
            inputs: A tensor or a nest of them. The layer must keep their shapes and types.
            *args: Further arguments, such as a mask, which every layer gets.
            **kwargs: The same by keyword.
        """
        leaves = tf.nest.flatten(inputs)
        layer = recomputation.remat(self._layer) if self._remat else self._layer
        stream = seeds.in_force()
        draws = stream.reserve(1) if stream else None

        def packed(tensors: Tensors) -> Nest:
            rest = iter(tensors)
            return tf.nest.pack_sequence_as(
                inputs, [x if x is None else next(rest) for x in leaves]
            )

        def run(
            index: int | tf.Tensor, tensors: Tensors, slices: Slices
        ) -> tuple[Tensors, OneLayer]:
            policy = self._one_layer(index, slices)
            own = draws and seeds.Stream(lambda: seeds.Position(draws().hashed(index)))
            with policy.running(), context.changed(seeds=own):
                outputs = tf_functions.autographed(layer)(packed(tensors), *args, **kwargs)
                return self._like(tensors, outputs), policy

        # The first layer runs ahead of the loop, to show which variables it reads and writes.
        tensors, first = run(0, [tf.convert_to_tensor(x) for x in leaves if x is not None], {})
        copies = self._num_layers <= 2 or _needs_copies(self._remat)
        rest = _in_python if copies else _in_while_loop
        tensors, written = rest(run, tensors, first, self._num_layers)
        outputs = packed(tensors)
        if not written:
            return outputs
        return state.update(
            list(written), lambda: [*starmap(state.agreed, written.items())], outputs
        )

    def _one_layer(self, index: int | tf.Tensor, slices: Slices) -> OneLayer:
        return OneLayer(self._initialized_scope().record, self._num_layers, index, slices)

    def _like(self, old: Tensors, outputs: Nest) -> Tensors:
        """The tensors of `outputs`, with the static shapes of those that the layer was given."""
        new = [leaf for leaf in tf.nest.flatten(outputs) if leaf is not None]
        if len(old) != len(new) or not all(
            isinstance(y, tf.Tensor | tf.Variable)
            and y.dtype.base_dtype == x.dtype
            and y.shape.is_compatible_with(x.shape)
            for x, y in zip(old, new, strict=True)
        ):
            raise ValueError(
                f"{self.scope_name} gives each layer's outputs to the next, so they must be like "
                f"its first argument, but {_specs(old)} became {_specs(new)}. Put a layer that "
                "changes the size before or after the stack."
            )
        return [
            tf.convert_to_tensor(y)
            if y.shape.is_subtype_of(x.shape)
            else meshes.ensure_shape(y, x.shape)
            for x, y in zip(old, new, strict=True)
        ]

    def _forwards_to(self) -> list[Layer]:
        return [self._layer]

    @property
    def num_layers(self) -> int:
        """The number of copies."""
        return self._num_layers


Run = Callable[[int | tf.Tensor, Tensors, Slices], tuple[Tensors, OneLayer]]


def _needs_copies(with_remat: bool) -> bool:
    """Whether each layer has to run in Python: maps and forward mode fail on a loop."""
    if tf.executing_eagerly() or context.current().rules.interceptors:
        return True
    if meshes.current() is not None:
        return True  # DTensor's compiler crashes on the loop's lists of weights.
    if with_remat and not (tf.compat.v1.control_flow_v2_enabled() or tf.inside_function()):
        return True  # `remat` cannot run in a loop of TensorFlow 1's kind.
    return bool(tf_graphs.here().mapped_indices) or tf_tapes.in_forward_mode()


def _rows(whole: tf.Tensor) -> Tensors:
    """`tf.unstack`, for which DTensor cannot stack gradients that are split in different ways."""
    if meshes.current() is None:
        return list(tf.unstack(whole))
    return [tf.gather(whole, index) for index in range(whole.shape[0])]


def _in_python(run: Run, outputs: Tensors, first: OneLayer, count: int) -> tuple[Tensors, Slices]:
    """Runs the other layers. Returns the outputs, and the whole of each variable that moved."""
    rows = {stored: _rows(first.whole(stored)) for stored in first.stored()}
    moved = {(stored, 0): value for stored, value in first.written().items()}
    for index in range(1, count):
        outputs, policy = run(index, outputs, {key: each[index] for key, each in rows.items()})
        moved.update({(stored, index): value for stored, value in policy.written().items()})
    for (stored, index), value in moved.items():
        rows[stored] = rows.get(stored) or tf.unstack(first.whole(stored))
        rows[stored][index] = value
    return outputs, {stored: tf.stack(rows[stored]) for stored in dict(moved.keys())}


def _in_while_loop(
    run: Run, outputs: Tensors, first: OneLayer, count: int
) -> tuple[Tensors, Slices]:
    """The same in a graph."""

    def array(like: tf.Tensor, shape: tf.TensorShape) -> tf.TensorArray:
        return tf.TensorArray(like.dtype, count, element_shape=shape)

    wholes, moved = {stored: first.whole(stored) for stored in first.stored()}, first.written()
    sources = {stored: array(x, x.shape[1:]).unstack(x) for stored, x in wholes.items()}
    sinks = [array(value, value.shape).write(0, value) for value in moved.values()]

    def body(index: tf.Tensor, inputs: Tensors, sinks: list[tf.TensorArray]) -> Nest:
        outputs, policy = run(index, inputs, {k: each.read(index) for k, each in sources.items()})
        written = policy.written()
        if written.keys() != moved.keys():
            raise ValueError("The layers of a LayerStack must all assign the same variables.")
        sinks = [sink.write(index, written[key]) for sink, key in zip(sinks, moved, strict=True)]
        return index + 1, outputs, sinks

    _, outputs, sinks = virtual_variables.while_loop(
        lambda index, *_: index < count,
        body,
        (tf.constant(1), outputs, sinks),
        maximum_iterations=count - 1,
        parallel_iterations=1,
    )
    stacked = zip(moved, sinks, strict=True)
    return outputs, {key: tf.ensure_shape(sink.stack(), wholes[key].shape) for key, sink in stacked}


def _specs(leaves: list[Argument]) -> list[str]:
    return [f"{x.dtype.name} {x.shape}" if tf.is_tensor(x) else repr(x) for x in leaves]
