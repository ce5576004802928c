"""A stack of 2D convolutions, and its transpose."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import tensorflow as tf

from ... import util
from ..._core.hints import Argument, CustomGetter, Layer, StaticShape
from ...base import Transposable
from ...layers import keras_masks, keywords, unused
from ...layers.conv import Conv2D, Conv2DTranspose
from ...layers.conv.arguments import Channels, Sizes, given, one_of
from ...layers.conv.engine import Convolution
from ...layers.conv.padding import Padding
from ...layers.conv.transposed import OutputShape
from ...layers.normalization import BatchNorm
from ...layers.weighted import ByKey, WeightedModule
from ...util import scope_of
from . import normalizers

Activation = Callable[[tf.Tensor], tf.Tensor]
Constructor = Callable[..., Layer] | str | None
Options = Mapping[str, Any] | None
_Item = TypeVar("_Item")
_FLAGS = ("is_training", "test_local_stats")  # Any network takes them, whatever its modules are.


class ConvNet2D(WeightedModule, Transposable):
    """`Conv2D` layers, named `conv_2d_0` and so on, each followed by normalization and activation.

    `kernel_shapes`, `strides`, `paddings` and `rates` each list one value for all layers, or one
    for each. The weights of a layer are `w` and `b`.

    Args:
        output_channels: The number of channels of each layer.
        activation: The function between the layers.
        activate_final: Whether the last layer has one after it too.
        normalization_ctor: A class such as `snt.LayerNorm`, or its name, for the modules before
            the activations. They are named `batch_norm_0` and so on, whatever they are.
        normalization_kwargs: Their arguments. Axes that you give here are those of `data_format`.
        normalize_final: Whether the last layer is normalized; by default `activate_final`.
        use_batch_norm: Short for `normalization_ctor=snt.BatchNorm`.
        use_bias: Whether the layers have biases: one flag, or a list.
        batch_norm_config: What `normalization_kwargs` is called with `use_batch_norm`.
        data_format: `"NHWC"` or `"NCHW"`.
        normalize_by: With `"NCHW"`, what comes last for the modules that expect channels there:
            `GroupNorm`, `InstanceNorm`, `RMSNorm`, a batch norm without axes, or a Keras layer
            with `axis=-1`. It is `"channel"` or `"column"`. By default it is the former, but you
            are asked if the variables would have the same shapes either way.

    >>> net = snt.nets.ConvNet2D([8, 16], kernel_shapes=[3], strides=[2], paddings=[snt.SAME])
    >>> net(tf.ones([1, 28, 28, 1])).shape
    TensorShape([1, 7, 7, 16])
    """

    POSSIBLE_INITIALIZER_KEYS: ClassVar[set[str]] = {"w", "b"}

    # These values are for a network from a pickle that has no such fields.
    _normalize_by: str | None = "column"
    _given_channels_last: tuple[int, ...] = ()  # The layers that are transposed for their norms.

    def __init__(
        self,
        output_channels: Iterable[Channels],
        kernel_shapes: Iterable[Sizes],
        strides: Iterable[Sizes],
        paddings: Iterable[Padding],
        rates: Iterable[Sizes] = (1,),
        activation: Activation = tf.nn.relu,
        activate_final: bool = False,
        normalization_ctor: Constructor = None,
        normalization_kwargs: Options = None,
        normalize_final: bool | None = None,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        use_batch_norm: bool | None = None,
        use_bias: bool | Iterable[bool] = True,
        batch_norm_config: Options = None,
        data_format: str = "NHWC",
        custom_getter: CustomGetter = None,
        name: str | None = "conv_net_2d",
        normalize_by: str | None = None,
    ) -> None:
        super().__init__(
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            custom_getter=custom_getter,
            name=name,
        )
        self._output_channels = self._listed(output_channels, "output_channels")
        if not self._output_channels:
            raise ValueError(f"{self.scope_name}: output_channels is empty. Give at least one.")
        self._num_layers = count = len(self._output_channels)
        self._kernel_shapes = self._per_layer(kernel_shapes, "kernel_shapes")
        self._strides = self._per_layer(strides, "strides")
        self._paddings = self._per_layer(paddings, "paddings")
        self._rates = self._per_layer(rates, "rates")
        flags = (use_bias,) if isinstance(use_bias, bool) else self._listed(use_bias, "use_bias")
        if len(flags) > count:
            unused.refuse(
                self, f"use_bias has {len(flags)} flags for {count} layers. Drop the rest."
            )
        self._use_bias = self._per_layer(flags[:count], "use_bias")
        if not callable(activation):
            raise TypeError(
                f"{self.scope_name}: activation must be callable, like tf.nn.relu, but got "
                f"{activation!r}. For none, pass tf.identity."
            )
        self._activation = activation
        self._activate_final = activate_final
        self._data_format = data_format

        if isinstance(use_batch_norm, Iterable):
            raise TypeError(
                f"{self.scope_name}: use_batch_norm is one boolean for all layers, but got "
                f"{use_batch_norm!r}."
            )
        if use_batch_norm:
            if normalization_ctor is not None or normalization_kwargs is not None:
                raise ValueError(
                    f"{self.scope_name} got use_batch_norm as well as normalization_ctor or "
                    "normalization_kwargs. Pass normalization_ctor=snt.BatchNorm in its place."
                )
            normalization_ctor = self._variant_of(BatchNorm)
            normalization_kwargs = batch_norm_config
        elif batch_norm_config:
            unused.refuse(
                self,
                "batch_norm_config needs use_batch_norm=True. The arguments of a "
                "normalization_ctor go in normalization_kwargs.",
            )
        if normalization_kwargs and normalization_ctor is None:
            unused.refuse(
                self, "normalization_kwargs needs a normalization_ctor. Give one, or neither."
            )
        if normalize_by is not None:
            one_of(normalize_by, ("channel", "column"), "normalize_by", self.scope_name)
        self._normalize_by = normalize_by
        self._normalization_ctor = construct = self._constructor(normalization_ctor)
        self._normalization_kwargs = options = dict(normalization_kwargs or {})
        self._normalize_final = activate_final if normalize_final is None else normalize_final
        self._normalizers_take: dict[str, bool] = {}

        with scope_of(self):
            self._layers = tuple(map(self._make_layer, range(count)))
            self._normalizers = tuple(
                construct(name=f"batch_norm_{index}", **options)
                for index in range(count if self._normalize_final else count - 1)
                if construct is not None
            )
        if data_format == "NCHW" and normalize_by != "column":
            self._given_channels_last = tuple(
                index
                for index, each in enumerate(self._normalizers)
                if normalizers.takes_channels_last(each)
            )

    def _listed(self, values: Iterable[_Item], what: str) -> tuple[_Item, ...]:
        if not isinstance(values, Iterable):
            raise TypeError(
                f"{self.scope_name}: {what} must be a list, as in [{values!r}], but got {values!r}."
            )
        return tuple(values)

    def _per_layer(self, values: Iterable[_Item], what: str) -> tuple[_Item, ...]:
        listed = self._listed(values, what)
        if len(listed) not in (1, self._num_layers):
            raise ValueError(
                f"{self.scope_name}: {what} must list one value, or one for each of the "
                f"{self._num_layers} layers, but got {values!r}."
            )
        return listed * (self._num_layers // len(listed))

    def _constructor(self, value: Constructor) -> Callable[..., Layer] | None:
        if isinstance(value, str):
            found = util.parse_string_to_constructor(value)
            return self._variant_of(found) if isinstance(found, type) else found
        if value is not None and not callable(value):
            raise ValueError(
                f"{self.scope_name}: normalization_ctor must be a class such as snt.LayerNorm, or "
                f"its name, but got {value!r}."
            )
        return value

    def _make_layer(self, index: int) -> Convolution:
        return self._variant_of(Conv2D)(
            rate=self._rates[index], name=f"conv_2d_{index}", **self._arguments_of(index)
        )

    def _arguments_of(self, index: int) -> dict[str, Any]:
        return {
            "output_channels": self._output_channels[index],
            "kernel_shape": self._kernel_shapes[index],
            "stride": self._strides[index],
            "padding": self._paddings[index],
            "use_bias": self._use_bias[index],
            "data_format": self._data_format,
            **self._weight_options(),
        }

    def _build(self, inputs: tf.Tensor, **normalization_build_kwargs: Argument) -> tf.Tensor:
        """Applies the layers to a batch of images.

        Keyword arguments go to the normalization modules. `is_training` and `test_local_stats`
        may be given even if those do not take them.
        """
        keras_masks.refuse(self, inputs, "its inner layers would count the padding")
        options = self._for_normalizers(normalization_build_kwargs)
        outputs, shapes = inputs, []
        for index, layer in enumerate(self._layers):
            outputs = layer(outputs)
            shapes.append(outputs.shape)
            if index in self._given_channels_last:
                outputs = self._normalizers[index](tf.transpose(outputs, [0, 2, 3, 1]), **options)
                outputs = tf.transpose(outputs, [0, 3, 1, 2])
            elif index < len(self._normalizers):
                outputs = self._normalizers[index](outputs, **options)
            if index < self._num_layers - 1 or self._activate_final:
                outputs = self._activation(outputs)
        if self._given_channels_last and self._normalize_by is None and not self.is_connected:
            self._check_channels_differ_from_columns(shapes)
        return outputs

    def _check_channels_differ_from_columns(self, shapes: list[tf.TensorShape]) -> None:
        """Refuses to guess if weights that were trained by column would load without an error."""
        for index in self._given_channels_last:
            _, channels, _, width = shapes[index].as_list()
            if channels != width and normalizers.has_variables(self._normalizers[index]):
                return
        raise ValueError(
            f"{self.scope_name} has data_format='NCHW', and its variables have the same shapes "
            "whether it normalizes channels or columns. Construct the network with "
            "normalize_by='channel', or with normalize_by='column' for weights that were trained "
            "that way."
        )

    def _forwards_to(self) -> list[Layer]:
        return [*self._normalizers, lambda *, is_training, test_local_stats: None]

    def _for_normalizers(self, options: dict[str, Any]) -> dict[str, Any]:
        taken = self._taken_by_normalizers(options)
        if unknown := sorted(options.keys() - {*taken, *_FLAGS}):
            raise TypeError(
                f"{self.scope_name} got the keyword argument {unknown[0]!r}, which none of its "
                "normalization modules takes. Check its spelling, or leave it out."
            )
        if "is_training" in options and any(map(normalizers.says_training, self._normalizers)):
            taken.pop("is_training", None)
            flag = keywords.for_keras(options["is_training"], self.scope_name)
            taken.setdefault("training", flag)
        return taken

    def _taken_by_normalizers(self, options: dict[str, Any]) -> dict[str, Any]:
        if not self._normalizers:
            return {}
        if "is_training" not in options and normalizers.requires_is_training(self._normalizers[0]):
            raise ValueError(
                f"{self.scope_name} has batch normalization, so it needs to be told whether it is "
                "training: net(inputs, is_training=True)."
            )
        taken = self._normalizers_take
        for key in options.keys() - taken.keys():
            taken[key] = all(keywords.takes(each, key) for each in self._normalizers)
        return {key: value for key, value in options.items() if taken[key]}

    def transpose(
        self,
        name: str | None = None,
        output_channels: Sequence[Channels] | None = None,
        kernel_shapes: Iterable[Sizes] | None = None,
        strides: Iterable[Sizes] | None = None,
        paddings: Iterable[Padding] | None = None,
        activation: Activation | None = None,
        activate_final: bool | None = None,
        normalization_ctor: Constructor = None,
        normalization_kwargs: Options = None,
        normalize_final: bool | None = None,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        use_batch_norm: bool | None = None,
        use_bias: bool | Iterable[bool] | None = None,
        batch_norm_config: Options = None,
        data_format: str | None = None,
        custom_getter: CustomGetter = None,
    ) -> "ConvNet2D":
        """A network that goes through this one's shapes in reverse, with its own variables.

        An argument that is None is this network's, with lists reversed. With
        `use_batch_norm=False` it has neither of the two batch norms, but keeps any other norm.
        """
        changes = {key: value for key, value in given(locals()).items() if value is not None}
        if any(max(layer.rate) > 1 for layer in self._layers if isinstance(layer, Conv2D)):
            raise NotImplementedError(
                f"{self.scope_name} has the rates {self._rates}, but only convolutions with rate 1 "
                "have a transpose."
            )
        if output_channels is not None and len(output_channels) != self._num_layers:
            raise ValueError(
                f"{self.scope_name}: its transpose needs output_channels for {self._num_layers} "
                f"layers, but got {output_channels!r}."
            )
        mirrored = {
            "name": f"{self.module_name}_transpose",
            "output_channels": [layer._count_input_channels for layer in self._layers[::-1]],
            "kernel_shapes": self._kernel_shapes[::-1],
            "strides": self._strides[::-1],
            "paddings": self._paddings[::-1],
            "use_bias": self._use_bias[::-1],
            "activation": self._activation,
            "activate_final": self._activate_final,
            "normalize_final": self._normalize_final,
            "normalize_by": self._normalize_by,
            "data_format": self._data_format,
            "custom_getter": self._custom_getter,
            **self._weight_options(),
        }
        return self._make_transpose(mirrored | self._with_normalization(changes))

    def _with_normalization(self, changes: dict[str, Any]) -> dict[str, Any]:
        """The arguments of `transpose`, with what they keep of this network's normalization."""
        own = {
            "normalization_ctor": self._normalization_ctor,
            "normalization_kwargs": self._normalization_kwargs,
        }
        has_batch_norm = self.use_batch_norm or any(
            map(normalizers.is_batch_norm, self._normalizers)
        )
        if bool(changes.get("use_batch_norm", has_batch_norm)) != has_batch_norm:
            return changes
        if has_batch_norm and "normalization_ctor" not in changes:
            changes.pop("use_batch_norm", None)
            if "batch_norm_config" in changes and "normalization_kwargs" not in changes:
                own["normalization_kwargs"] = changes.pop("batch_norm_config")
        return own | changes

    def _make_transpose(self, arguments: dict[str, Any]) -> "ConvNet2D":
        shapes = [layer._spatial_input_shape for layer in self._layers[::-1]]
        return self._variant_of(ConvNet2DTranspose)(output_shapes=shapes, **arguments)

    @property
    def layers(self) -> tuple[Any, ...]:
        """The convolutions."""
        return self._layers

    @property
    def input_shape(self) -> StaticShape:
        """The shape of the last input."""
        self._ensure_is_connected()
        return tuple(self._layers[0].input_shape)

    @property
    def output_channels(self) -> tuple[int, ...]:
        """The number of channels of each layer."""
        return tuple(layer.output_channels for layer in self._layers)

    @property
    def kernel_shapes(self) -> tuple[Sizes, ...]:
        """The kernel shape of each layer."""
        return self._kernel_shapes

    @property
    def strides(self) -> tuple[Sizes, ...]:
        """The stride of each layer."""
        return self._strides

    @property
    def paddings(self) -> tuple[Padding, ...]:
        """The padding of each layer."""
        return self._paddings

    @property
    def rates(self) -> tuple[Sizes, ...]:
        """The dilation rate of each layer."""
        return self._rates

    @property
    def use_bias(self) -> tuple[bool, ...]:
        """Whether each layer has a bias."""
        return self._use_bias

    @property
    def activation(self) -> Activation:
        """The function between the layers."""
        return self._activation

    @property
    def activate_final(self) -> bool:
        """Whether the last layer has an activation."""
        return self._activate_final

    @property
    def normalization_ctor(self) -> Callable[..., Layer] | None:
        """What makes the normalization modules, if there are any."""
        return self._normalization_ctor

    @property
    def normalization_kwargs(self) -> dict[str, Any]:
        """The arguments of the normalization modules."""
        return self._normalization_kwargs

    batch_norm_config = normalization_kwargs

    @property
    def normalize_final(self) -> bool:
        """Whether the last layer is normalized, if any is."""
        return self._normalize_final

    @property
    def use_batch_norm(self) -> bool:
        """Whether `normalization_ctor` is `BatchNorm` or a subclass."""
        construct = self._normalization_ctor
        return isinstance(construct, type) and issubclass(construct, BatchNorm)


class ConvNet2DTranspose(ConvNet2D):
    """A `ConvNet2D` of `Conv2DTranspose` layers, named `conv_2d_transpose_0` and so on.

    Args:
        output_shapes: The `output_shape` of all layers, or of each. None is the default size.

    >>> net = snt.nets.ConvNet2DTranspose([8, 1], [(14, 14), (28, 28)], [3], [2], [snt.SAME])
    >>> net(tf.ones([1, 7, 7, 16])).shape
    TensorShape([1, 28, 28, 1])
    """

    def __init__(
        self,
        output_channels: Iterable[Channels],
        output_shapes: Iterable[OutputShape],
        kernel_shapes: Iterable[Sizes],
        strides: Iterable[Sizes],
        paddings: Iterable[Padding],
        activation: Activation = tf.nn.relu,
        activate_final: bool = False,
        normalization_ctor: Constructor = None,
        normalization_kwargs: Options = None,
        normalize_final: bool | None = None,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        use_batch_norm: bool | None = False,
        use_bias: bool | Iterable[bool] = True,
        batch_norm_config: Options = None,
        data_format: str = "NHWC",
        custom_getter: CustomGetter = None,
        name: str | None = "conv_net_2d_transpose",
        normalize_by: str | None = None,
    ) -> None:
        arguments = given(locals())
        self._output_shapes: Any = arguments.pop("output_shapes")
        super().__init__(**arguments)

    def _make_layer(self, index: int) -> Convolution:
        self._output_shapes = self._per_layer(self._output_shapes, "output_shapes")
        return self._variant_of(Conv2DTranspose)(
            output_shape=self._output_shapes[index],
            name=f"conv_2d_transpose_{index}",
            **self._arguments_of(index),
        )

    def _make_transpose(self, arguments: dict[str, Any]) -> ConvNet2D:
        return self._variant_of(ConvNet2D)(**arguments)

    @property
    def output_shapes(self) -> tuple[Any, ...]:
        """The `output_shape` that each layer was given."""
        return tuple(shape() if callable(shape) else shape for shape in self._output_shapes)
