"""Weights that are stored as small integers, with a scale for each block of them."""

import collections
import dataclasses
import functools

import tensorflow as tf

from .. import errors
from .._core import context, lookup, roles
from .._core.hints import Argument, Getter, ShapeLike, Weight
from .._core.request import Answer, Request, stored_variable
from .._core.rules import ADAPTING
from .._getters.weight_getter import WeightGetter
from ..transforms import virtual_variables
from .encoding import LARGEST_BLOCK, Encoding
from .quantized_weight import QuantizedWeight


def quantize(bits: int = 8) -> Getter:
    """Makes a getter that stores each matrix or kernel as integers, which saves memory.

    A weight `w` becomes integers under the same name, and `w_scale`: a float32 for each block of up
    to 64 numbers, or 32 with 4 bits. It is frozen. All other getters see the floats that these
    stand for, wherever this one stands in a chain.

    Under XLA, a product with one row, as in a step of `generate`, reads the integers directly. On a
    CPU that is quicker than floats. Outside a tape, an eager call compiles such a product too, if
    the matrix is large. Other products of up to 8 rows, or of an unknown number, decode the matrix
    2 MB at a time, or a sixteenth if that is more. With more rows they decode it whole, just before
    it is used. Any other use, such as a convolution or DoRA, decodes the whole weight.

    A gradient keeps the floats until the backward pass, unless the layer is in `remat`. So that it
    does not keep a copy for each step, an unroll that is traced or under a tape decodes its core's
    weights once.

    Args:
        bits: 8 or 4.

    >>> linear = snt.Linear(64, use_bias=False, custom_getter=snt.custom_getters.quantize(4))
    >>> _ = linear(tf.ones([1, 64]))
    >>> sum(v.numpy().nbytes for v in linear.variables) / (64 * 64 * 4)
    0.15625
    """
    if isinstance(bits, bool) or bits not in LARGEST_BLOCK:
        raise ValueError(f"quantize: bits must be 8 or 4, but got {bits!r}.")
    return _Quantize(int(bits))


@dataclasses.dataclass(frozen=True, repr=False)
class _Quantize(WeightGetter, kind="quantize"):
    bits: int
    freezes = True

    def is_deterministic(self) -> bool:
        return True

    def _answer(self, request: Request) -> Weight:
        if not request.may_be_matrix:
            return request.pass_on()
        if self.kind in request.effects:
            raise ValueError(f"{request.name!r} is quantised by two getters. Route one past it.")
        if context.current().scope is None:
            raise errors.NotSupportedError(
                f"quantize needs a module or template to keep the integers of {request.name!r}."
            )
        decoder: Answer = self._decode
        if context.is_switched_on(ADAPTING) and stored_variable(request.name) is not None:
            decoder = functools.partial(self._decode_from, request.options.get("initializer"))
        return request._replace(decoder=decoder).read(self.kind)

    def _decode_from(self, start: Argument, request: Request) -> Weight:
        """Starts from the weight that `adapt` gives, whichever initializer an older getter sets."""
        return self._decode(request._replace(options={**request.options, "initializer": start}))

    def _decode(self, request: Request) -> Weight:
        """Stands between all getters and the store."""
        name, shape, dtype = request.name, request.shape, request.dtype
        if not dtype.is_floating or shape.num_elements() == 0:
            return request.pass_on()
        if not shape.is_fully_defined():
            raise ValueError(f"quantize needs the shape of {name!r}. Give it to get_variable.")
        by_row = request.role.kind == "embedding" and request.role.column_axes == (-1,)
        form = (
            self.bits,
            tuple(shape.as_list()),
            request.role.column_axes,
            by_row and len(shape) == 2,
        )
        encoding, known = Encoding(*form), stored_variable(name)
        if known is not None and known.dtype.is_floating and not context.is_switched_on(ADAPTING):
            return QuantizedWeight(encoding, *encoding.encode(request.pass_on()), dtype)

        integers, scales = _starts(request, encoding)
        fixed = dict.fromkeys(("regularizer", "partitioner", "constraint"), None)
        stored = request.pass_on(dtype=encoding.integer_type, trainable=False, **fixed, **integers)
        scale_name = f"{name}_scale"
        scale = request.companion(
            scale_name, roles.STATE, dtype=tf.float32, trainable=False, **scales
        )
        request.note(self.kind, {"bits": self.bits}, [scale_name], form=form)
        return QuantizedWeight(encoding, stored, scale, dtype)


def _starts(request: Request, encoding: Encoding) -> tuple[dict[str, Argument], ...]:
    """The shapes and initializers of the integers and the scales, from one draw of the floats."""
    start = lookup.for_new_variable(request.options.get("initializer"))
    if tf.is_symbolic_tensor(start) and start.graph.building_function:
        return tuple({"shape": None, "initializer": each} for each in encoding.encode(start))
    waiting: collections.deque[tf.Tensor] = collections.deque()  # A stack draws one for each layer.

    def integers(shape: ShapeLike, dtype: tf.DType) -> tf.Tensor:
        given = lookup.for_new_variable(start)
        like = encoding.shape if given is None or callable(given) else None
        floats = {"shape": like, "dtype": request.dtype, "initializer": given}
        levels, scales = encoding.encode(virtual_variables.initial_value(request.name, floats))
        waiting.append(scales)
        return levels

    def scales(shape: ShapeLike, dtype: tf.DType) -> tf.Tensor:
        if not waiting:
            integers(shape, dtype)
        return waiting.popleft()

    return (
        {"shape": encoding.integer_shape, "initializer": integers},
        {"shape": encoding.scale_shape, "initializer": scales},
    )
