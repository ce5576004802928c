"""A skip connection around a module."""

import tensorflow as tf

from ..._core.hints import Argument, CustomGetter, Layer, Nest, TensorLike
from ..._core.private_tf import tf_functions
from .. import checks
from ..wrapper import Wrapper


class Residual(Wrapper):
    """Adds a module's input to its output. Both may be nested, in the same way.

    >>> snt.Residual(tf.square)(tf.constant([2.0, 3.0])).numpy().tolist()
    [6.0, 12.0]
    """

    def __init__(
        self, base_module: Layer, name: str = "residual", custom_getter: CustomGetter = None
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        if not callable(base_module):
            raise TypeError(
                f"{self.scope_name}: expected a module or function, but got {base_module!r}."
            )
        self._base_module = base_module

    def _build(self, inputs: Nest, **kwargs: Argument) -> Nest:
        """Returns `inputs + base_module(inputs, **kwargs)`."""
        outputs = tf_functions.autographed(self._base_module)(inputs, **kwargs)
        return tf.nest.map_structure(self._add, inputs, outputs)

    def _forwards_to(self) -> list[Layer]:
        return [self._base_module]

    def _add(self, skipped: TensorLike, output: TensorLike) -> tf.Tensor:
        output = checks.as_tensor(output)
        if not isinstance(skipped, tf.Tensor):
            skipped = tf.convert_to_tensor(skipped, dtype_hint=output.dtype)
        if not skipped.shape.is_compatible_with(output.shape):
            try:
                tf.broadcast_static_shape(skipped.shape, output.shape)
            except ValueError:
                raise ValueError(
                    f"{self.scope_name}: cannot add the input of shape {skipped.shape} to the "
                    f"output of shape {output.shape}. The module must keep its input's shape."
                ) from None
        return skipped + output
