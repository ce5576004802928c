"""Applying a module that expects one batch axis to inputs that have several."""

import tensorflow as tf

from ..._core.hints import Argument, CustomGetter, Layer, Nest, TensorLike
from ..._core.private_tf import tf_functions
from .. import checks, keras_masks
from ..shapes import sizes_of
from ..wrapper import Wrapper
from .merging import is_array, merge_leading, split_leading


class BatchApply(Wrapper):
    """Merges the leading axes of its inputs, applies a module, and splits them again.

    Inputs and outputs may be nested. Flags, None and tensors with too few axes reach the module
    as they are. A Keras mask is merged too if the module needs it, as a batch norm does.

    Args:
        module_or_op: A module or function.
        n_dims: How many leading axes to merge.
        input_example_index: Which input the outputs take their leading sizes from. It counts the
            flattened positional arguments, and then the keyword arguments in order of name.

    >>> time_by_batch = tf.ones([7, 2, 3])
    >>> snt.BatchApply(snt.Linear(5))(time_by_batch).shape
    TensorShape([7, 2, 5])
    """

    def __init__(
        self,
        module_or_op: Layer,
        n_dims: int = 2,
        input_example_index: int = 0,
        name: str = "batch_apply",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        if n_dims < 1:
            raise ValueError(f"{self.scope_name}: n_dims must be 1 or more, but got {n_dims!r}.")
        if not callable(module_or_op):
            raise TypeError(
                f"{self.scope_name}: expected a module or function, but got {module_or_op!r}."
            )
        self._module = module_or_op
        self._n_dims = n_dims
        self._input_example_index = input_example_index

    def _build(self, /, *args: Argument, **kwargs: Argument) -> Nest:
        """Calls the module with these arguments, merged."""
        owner = self.scope_name
        inputs = tf.nest.flatten((args, kwargs))
        leading = sizes_of(self._example(inputs), owner)[: self._n_dims]
        merged = [self._merged(each) if is_array(each) else each for each in inputs]
        args, kwargs = tf.nest.pack_sequence_as((args, kwargs), merged)

        def split(output: TensorLike) -> tf.Tensor | None:
            return (
                None if output is None else split_leading(checks.as_tensor(output), leading, owner)
            )

        outputs = tf_functions.autographed(self._module)(*args, **kwargs)
        return tf.nest.map_structure(split, outputs)

    def _merged(self, value: TensorLike) -> tf.Tensor:
        n_dims, owner = self._n_dims, self.scope_name
        tensor, mask = checks.as_tensor(value), keras_masks.heeded_by(self, value)
        merged = merge_leading(tensor, n_dims, owner)
        if mask is None or merged is tensor:
            return merged
        if mask.shape.rank <= n_dims:  # It hides whole examples, which most modules keep apart.
            if not keras_masks.mixes_examples(self._module):
                return merged
            mask = mask[(..., *[None] * (n_dims - mask.shape.rank))]
            mask = tf.broadcast_to(mask, sizes_of(tensor, owner)[:n_dims])
        return keras_masks.put_on(merged, merge_leading(mask, n_dims, owner))

    def _forwards_to(self) -> list[Layer]:
        return [self._module]

    def _example(self, inputs: list[Argument]) -> tf.Tensor:
        index = self._input_example_index
        if not inputs:
            raise TypeError(f"{self.scope_name} needs at least one input.")
        if not -len(inputs) <= index < len(inputs):
            raise IndexError(
                f"{self.scope_name}: input_example_index is {index}, but there are only "
                f"{len(inputs)} inputs."
            )
        if not is_array(inputs[index]):
            raise ValueError(
                f"{self.scope_name}: input {index} gives the leading sizes, so it must be a tensor "
                f"or array, but is {inputs[index]!r}. Pick another with input_example_index."
            )
        return checks.as_tensor(inputs[index])
