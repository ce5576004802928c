"""A linear layer over several inputs."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf

from .._core import naming
from .._core.hints import CustomGetter, TensorLike
from .linear import Linear
from .weighted import ByKey, WeightedModule


class ConcatLinear(WeightedModule):
    """A `Linear` of the concatenation of several inputs, which are never concatenated.

    Each input gets a `Linear` of its own, and only the first of those has a bias. So each `w` is
    initialized for the size of its own input, and a wide input does not drown out a narrow one.
    The arguments are those of `Linear`.

    >>> layer = snt.ConcatLinear(4)
    >>> layer([tf.ones([2, 300]), tf.ones([2, 1])]).shape
    TensorShape([2, 4])
    >>> [v.name for v in layer.variables]
    ['concat_linear/linear/b:0', 'concat_linear/linear/w:0', 'concat_linear/linear_1/w:0']
    """

    POSSIBLE_INITIALIZER_KEYS = frozenset({"w", "b"})

    def __init__(
        self,
        output_size: int | Callable[[], int],
        use_bias: bool = True,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        custom_getter: CustomGetter = None,
        name: str = "concat_linear",
    ) -> None:
        super().__init__(
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            keys=Linear.get_possible_initializer_keys(use_bias),
            custom_getter=custom_getter,
            name=name,
        )
        self._output_size = output_size
        self._use_bias = use_bias

    def _build(self, inputs_list: Iterable[TensorLike]) -> tf.Tensor:
        """Maps a list of `[batch, ..., size]` tensors to `[batch, ..., output size]`."""
        owner = self.scope_name
        if hasattr(inputs_list, "shape") or isinstance(inputs_list, Mapping):
            raise TypeError(
                f"{owner} takes a list of tensors, but got a {type(inputs_list).__name__}."
            )
        terms = [
            self._linear(self._use_bias and index == 0)(inputs)
            for index, inputs in enumerate(inputs_list)
        ]
        if not terms:
            raise ValueError(f"{owner} needs at least one input, but got an empty list.")
        if not self._is_lenient and self._has_weights_beyond(len(terms)):
            raise ValueError(
                f"{owner} got {len(terms)} inputs, but has weights for more. Pass as many as in "
                "the first call, with zeros for one that is absent."
            )
        if len({term.dtype for term in terms}) > 1:
            types = [term.dtype.name for term in terms]
            raise TypeError(f"{owner}: the inputs must have one type, but have {types}.")
        batch_sizes = [term.shape.as_list()[0] for term in terms]
        if len(set(batch_sizes) - {None}) > 1:
            raise ValueError(
                f"{owner}: the inputs must have one batch size, but have {batch_sizes}."
            )
        return tf.add_n(terms)

    def _has_weights_beyond(self, count: int) -> bool:
        """Asks the store, since a layer that its parent makes anew remembers no earlier call."""
        scope = self._initialized_scope()
        return naming.join(scope.name, f"linear_{count}/w") in scope.record.store.variables

    def _linear(self, use_bias: bool) -> Linear:
        options: dict[str, Any] = {
            kind: {key: value for key, value in given.items() if use_bias or key != "b"}
            for kind, given in self._weight_options().items()
        }
        return self._variant_of(Linear)(self._output_size, use_bias, **options)
