"""A chain of modules and functions."""

from collections.abc import Iterable

import tensorflow as tf
from absl import logging

from .._core.hints import Argument, CustomGetter, Layer, Nest
from .._core.private_tf import tf_functions
from . import keras_masks, keywords
from .wrapper import Wrapper


class Sequential(Wrapper):
    """Calls each of `layers` on what the one before it returned.

    A layer that returns a tuple gives the next one several arguments. A keyword argument goes to
    every layer that takes it, and the layers keep the scopes that they were constructed in.

    Keras layers get `is_training` as `training`, unless you pass `training` too. A Keras layer that
    looks at the flag needs a Python bool, and refuses a symbolic tensor.

    >>> net = snt.Sequential([snt.nets.MLP([4, 4], use_dropout=True), tf.nn.relu, snt.Linear(2)])
    >>> net(tf.ones([1, 3]), is_training=False).shape
    TensorShape([1, 2])

    **Keras masks** travel from layer to layer by these rules, which `as_keras_layer` follows too:

    - Your function or `_build` gets the mask if it has a parameter `mask`, unless the caller
      passes one.
    - The mask goes on to each output whose shape starts with the mask's axes and has more. If the
      inputs are a nest with several different masks, none goes on.
    - It is an error if a layer neither takes the mask nor passes it on, because the padding could
      count as data.

    The built-in layers find the mask on their input:

    - `MultiHeadAttention`, `AttentiveRead`, `TransformerTower`, `BERT`, `GPT2` and `Llama` do not
      attend to masked steps.
    - `MaxPool` and `AvgPool` leave them out, and give their outputs a mask for the shorter
      sequence.
    - Batch, group, instance and layer norm leave them out of the statistics.
    - Convolutions read them as zeros.
    - `BatchApply` passes the mask to its module if that is or holds a batch norm, or if the mask
      has more axes than `BatchApply` merges.
    - `MovingAverage`, `ConvNet2D`, `AlexNet`, `ResNet`, `ViT`, `TransformerXL`,
      `CompressiveTransformer`, `RelationalMemory` and the quantizers refuse a mask. So do
      convolutions with mirrored padding, calls with an attention cache, and unrolls without
      `sequence_length`.

    To remove a mask, put `keras.layers.Lambda(tf.identity)` before the layer. On a layer from
    `as_keras_layer`, you can also set `supports_masking = False`.
    """

    def __init__(
        self,
        layers: Iterable[Layer],
        name: str | None = "sequential",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        if not isinstance(layers, Iterable):
            raise TypeError(f"{self.scope_name} takes a list of layers, but got {layers!r}.")
        self._layers = tuple(layers)
        for index, layer in enumerate(self._layers):
            if not callable(layer):
                raise TypeError(
                    f"{self.scope_name}: layer {index} must be a module or a function, but is "
                    f"{layer!r}."
                )
        self._keywords = keywords.KeywordRouter(self._layers, self.scope_name)

    def _build(self, *args: Argument, **kwargs: Argument) -> Nest:
        """Gives `args` to the first layer, and returns what the last one does."""
        value = args[0] if len(args) == 1 and not self._layers else args
        for layer, options in zip(self._layers, self._keywords.route(kwargs), strict=True):
            inputs = value if isinstance(value, tuple) else (value,)
            run = tf_functions.autographed(layer)
            if inputs and keras_masks.of(inputs[0]) is not None:
                value = keras_masks.call(layer, run, inputs, options, caller=self)
            else:  # With one frame less for each level, deeper trees fit into Python's stack.
                value = run(*inputs, **options)
        return value

    def _forwards_to(self) -> Iterable[Layer]:
        return self._layers

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The layers, in order."""
        return self._layers

    def get_variables(self, *args: Argument, **kwargs: Argument) -> tuple[tf.Variable, ...]:
        """The variables in this module's scope, which has none of those of its layers."""
        found = super().get_variables(*args, **kwargs)
        if not found:
            logging.warning(
                "%s.get_variables() is empty, since its layers have scopes of their own. "
                "Use trainable_variables.",
                self.scope_name,
            )
        return found
