"""The vision transformer (Dosovitskiy et al., 2021)."""

import math
from collections.abc import Sequence

import tensorflow as tf

from ... import errors
from ..._core import meshes, runtime_checks
from ..._core.hints import Argument, CustomGetter, DTypeLike, Flag, Size, TensorLike
from ...base import AbstractModule
from ...layers import checks, keras_masks
from ...layers.conv import Conv2D
from ...layers.dropout import Dropout
from ...layers.multi_head import MultiHeadAttention
from ...layers.normalization import LayerNorm
from ...layers.normalization.statistics import cast, statistics_dtype
from ...layers.shapes import sizes_of
from ...util import scope_of
from . import heads, tokens
from .activations import gelu
from .architecture import Architecture
from .tokens import Activation, dense, small_normal

_TASKS = (None, "classification", "embedding")


class ViT(Architecture):
    """A transformer that reads an image as a sequence of patches. The defaults are ViT-B/16's.

    The sequence is a learned class token, and then the patches row by row. Pixels at the bottom and
    on the right that do not fill a patch are left out.

    Args:
        image_size: The height and width of the images, or one number for both.
        patch_size: Those of a patch.
        mlp_size: The width inside each block's MLP; by default `4 * hidden_size`.
        num_channels: The number of channels of the images.
        qkv_bias: Whether queries, keys and values have biases.
        eps: That of the layer norms.
        dropout_rate: For the embeddings, and for what each attention and MLP adds.
        dtype: The type of the weights and the outputs. Images are cast to it.
        task: With `"classification"` the results are `[batch, labels]` logits, with `"embedding"`
            the last vector of the class token, and with None the last hidden states.
        labels: The names of the classes, or their number.
        head_options: Arguments for the class of the task's head, in `architectures/heads.py`.
        remat: Whether the backward pass recomputes each block's activations, to save memory.

    >>> model = snt.nets.ViT(32, 8, hidden_size=16, num_layers=2, num_heads=4)
    >>> model(tf.ones([2, 32, 32, 3])).shape
    TensorShape([2, 17, 16])
    >>> model = snt.nets.ViT(32, 8, 16, 2, 4, task="classification", labels=["cat", "dog"])
    >>> model(tf.ones([1, 48, 64, 3]), interpolate_positions=True).shape
    TensorShape([1, 2])
    """

    def __init__(
        self,
        image_size: int | Sequence[int] = 224,
        patch_size: int | Sequence[int] = 16,
        hidden_size: int = 768,
        num_layers: int = 12,
        num_heads: int = 12,
        mlp_size: int | None = None,
        num_channels: int = 3,
        qkv_bias: bool = True,
        activation: Activation = gelu,
        eps: float = 1e-12,
        dropout_rate: float = 0.0,
        attention_dropout_rate: float = 0.0,
        dtype: DTypeLike = tf.float32,
        custom_getter: CustomGetter = None,
        name: str = "vit",
        *,
        task: str | None = None,
        labels: heads.Labels = (),
        head_options: heads.Options = None,
        remat: bool = False,
    ) -> None:
        super().__init__(custom_getter=custom_getter, name=name)
        heads.check_task(task, _TASKS, self.scope_name)
        self.task, self.labels = task, heads.label_names(task, labels, self.scope_name)
        self.image_size = self._as_pair(image_size, "image_size")
        self.patch_size = patch = self._as_pair(patch_size, "patch_size")
        self._grid = self.image_size[0] // patch[0], self.image_size[1] // patch[1]
        if 0 in self._grid:
            raise ValueError(
                f"{self.scope_name}: patch_size={patch_size} must fit into image_size={image_size}."
            )
        self.num_channels = checks.as_count(num_channels, "num_channels", self)
        self.hidden_size = checks.as_count(hidden_size, "hidden_size", self)
        self._dtype, self.remat = tf.as_dtype(dtype), remat
        sizes = hidden_size, mlp_size or 4 * hidden_size
        attention: dict[str, Argument] = {
            "num_heads": num_heads,
            "key_size": tokens.head_size(hidden_size, num_heads, self),
            "dropout_rate": attention_dropout_rate,
            "use_bias": qkv_bias,
        }
        with scope_of(self):
            self._patches = Conv2D(hidden_size, patch, patch, padding="VALID", name="patches")
            self._dropout, self._norm = Dropout(dropout_rate), LayerNorm(-1, eps=eps, name="norm")
            self._blocks = [
                Block(*sizes, activation, eps, dropout_rate, f"block_{i}", **attention)
                for i in range(checks.as_count(num_layers, "num_layers", self))
            ]
            self._head = None
            if task is not None:
                defaults = {task: {"pooling": "first"}}
                self._head = heads.for_task(task, self.labels, defaults, head_options)

    def _build(
        self,
        images: TensorLike,
        is_training: Flag = False,
        *,
        interpolate_positions: bool = False,
        remat: bool | None = None,
    ) -> tf.Tensor:
        """Maps `[batch, height, width, channels]` to the task's results, or to the hidden states.

        Args:
            images: Floats, normalised as they were in training.
            is_training: Whether dropout applies.
            interpolate_positions: Whether to accept images of another size than `image_size`. The
                table of positions is then resized to their patches, by bicubic interpolation, as
                `interpolate_pos_encoding` does in transformers.
            remat: Replaces the constructor's `remat` for this call.
        """
        x = self._patches(self._as_images(images, interpolate_positions))
        batch, rows, columns, size = sizes_of(x)
        first = self._learned("class_token", 1)
        positions = self._learned("positions", 1 + math.prod(self._grid))
        if interpolate_positions:
            positions = self._resized(positions, rows, columns)
        x = tf.reshape(x, [batch, rows * columns, size])
        x = tf.concat([tf.broadcast_to(first, [batch, 1, size]), x], 1)
        x = self._dropout(x + positions, is_training)
        for block in tokens.recomputed(self._blocks, remat, self.remat):
            x = block(x, is_training)
        x = self._norm(x)
        return x if self._head is None else self._head(x, None, is_training)

    def _as_pair(self, given: int | Sequence[int], what: str) -> tuple[int, int]:
        pair = given if isinstance(given, Sequence) and len(given) == 2 else [given, given]
        return checks.as_count(pair[0], what, self), checks.as_count(pair[1], what, self)

    def _as_images(self, images: TensorLike, has_any_size: bool) -> tf.Tensor:
        """The images in the model's type, after the checks of their shape."""
        keras_masks.refuse(self, images, "its patches would include the padding")
        x, shape = checks.as_floats(images, self), [None, None, None, self.num_channels]
        if not x.shape.is_compatible_with(shape):
            cure = "For one image, pass image[None]."
            if x.shape.rank == 4:
                cure = "Convert them, or construct the model with another num_channels."
            if x.shape.rank == 4 and x.shape[1] == self.num_channels:
                cure = "If their channels come first, pass tf.transpose(images, [0, 2, 3, 1])."
            raise errors.IncompatibleShapeError(
                f"{self.scope_name} takes images of shape [batch, height, width, "
                f"{self.num_channels}], but got {x.shape}. {cure}"
            )
        x = cast(meshes.ensure_shape(x, shape), self._dtype)
        sides = sizes_of(x)[1:3]
        if has_any_size:
            if any(
                isinstance(a, int) and a < b for a, b in zip(sides, self.patch_size, strict=True)
            ):
                raise errors.IncompatibleShapeError(
                    f"{self.scope_name} got images of shape {x.shape}, which are smaller than a "
                    f"patch of {self.patch_size}. Enlarge them with tf.image.resize."
                )
            return x
        problem = (
            f"{self.scope_name} has learned the positions of images of {self.image_size} pixels. "
            "Resize yours with tf.image.resize, or pass interpolate_positions=True."
        )
        for side, wanted in zip(sides, self.image_size, strict=True):
            x = runtime_checks.of_size(x, side, wanted, problem)
        return x

    def _learned(self, name: str, length: int) -> tf.Tensor:
        """`[1, length, hidden_size]` vectors that do not depend on the image."""
        shape = [1, length, self.hidden_size]
        weight = self.add_variable(name, shape, self._dtype, initializer=small_normal, role="bias")
        return meshes.replicated(tf.convert_to_tensor(weight))

    def _resized(self, positions: tf.Tensor, rows: Size, columns: Size) -> tf.Tensor:
        """The positions for another grid of patches. That of the class token stays as it is."""
        wide = statistics_dtype(positions, self.scope_name)
        grid = tf.reshape(cast(positions[0, 1:], wide), [*self._grid, self.hidden_size])
        grid = tf.einsum("ij,jkd->ikd", _bicubic(self._grid[0], rows, wide), grid)
        grid = tf.einsum("ij,kjd->kid", _bicubic(self._grid[1], columns, wide), grid)
        grid = tf.reshape(cast(grid, self._dtype), [1, rows * columns, self.hidden_size])
        return tf.concat([positions[:, :1], grid], 1)


def _bicubic(old: int, new: Size, dtype: tf.DType) -> tf.Tensor:
    """The `[new, old]` matrix that resizes one axis as PyTorch's bicubic interpolation does.

    That is Keys' kernel with a = -0.75 and repeated edges. `tf.image.resize` has a = -0.5.
    """
    centres = (tf.cast(tf.range(new), dtype)[:, None] + 0.5) * old / tf.cast(new, dtype) - 0.5
    neighbours = tf.floor(centres) + meshes.constant(tf.constant([-1, 0, 1, 2], dtype))
    d = tf.abs(centres - neighbours)
    weights = tf.where(d <= 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    sources = tf.one_hot(tf.clip_by_value(tf.cast(neighbours, tf.int32), 0, old - 1), old)
    return tf.reduce_sum(weights[..., None] * tf.cast(sources, dtype), 1)


class Block(AbstractModule):
    """Attention and an MLP, each of which reads a normalised copy of `x` and adds to `x`."""

    def __init__(
        self,
        size: int,
        mlp_size: int,
        activation: Activation,
        eps: float,
        rate: float,
        name: str,
        **attention: Argument,
    ) -> None:
        super().__init__(name=name)
        self.activation = activation
        with scope_of(self):
            self.attention_norm = LayerNorm(-1, eps=eps, name="attention_norm")
            self.attention = MultiHeadAttention(name="attention", output_bias=True, **attention)
            self.mlp_norm, self.dropout = LayerNorm(-1, eps=eps, name="mlp_norm"), Dropout(rate)
            self.up, self.down = dense(mlp_size, "mlp_up"), dense(size, "mlp_down")

    def _build(self, x: tf.Tensor, is_training: Flag) -> tf.Tensor:
        read = self.attention(self.attention_norm(x), is_training=is_training)
        x += self.dropout(read, is_training)
        hidden = self.activation(self.up(self.mlp_norm(x)))
        return x + self.dropout(meshes.whole_examples(self.down(hidden)), is_training)
