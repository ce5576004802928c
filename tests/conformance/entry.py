"""What an entry of the catalogue is made of."""

import contextlib
import dataclasses
import math
import zlib
from collections.abc import Callable

import numpy as np
import tensorflow as tf

import sestet as snt

BATCH = None  # Stands for the batch size in a shape.


@dataclasses.dataclass(frozen=True)
class Length:
    """Stands for a size that varies from call to call: an example's length, and `extra` more."""

    extra: int = 0


class Input:
    """An example input: normal float32 values, or draws from `among`."""

    def __init__(self, *shape, among=None):
        self.shape, self._among = shape, among

    def sizes(self, batch_size, length):
        """The shape. Either argument may be None, for unknown."""

        def filled(size):
            if isinstance(size, Length):
                return None if length is None else length + size.extra
            return batch_size if size is BATCH else size

        return [filled(size) for size in self.shape]

    def draw(self, rng, batch_size, length):
        shape = self.sizes(batch_size, length)
        if self._among is None:
            return rng.standard_normal(shape, np.float32)
        values = rng.choice(self._among, shape)
        return values.astype(object if values.dtype.kind == "U" else np.int32)


def directly(module, *inputs, **options):
    return module(*inputs, **options)


@dataclasses.dataclass(eq=False)
class Entry:
    """A module, and a way to call it that always gives the same.

    Attributes:
        make: Constructs the module.
        inputs: The positional arguments, as nests of `Input`.
        call: Takes the module, the inputs and `options`, and returns a nest of tensors.
        options: Keyword arguments of the call.
        preset: Variables whose initial values are part of what is checked.
        foreign: Whether another library names the variables, so only the last part counts.
        seed: If given, the call draws random numbers, and is made under this seed.
        is_smooth: Whether the gradient is the true one, and has no jump near the example.
        tolerance: For each array, as a share of its largest element or of 1, whichever is more.
    """

    make: Callable
    inputs: list
    call: Callable = directly
    options: dict = dataclasses.field(default_factory=dict)
    preset: tuple = ()
    foreign: bool = False
    seed: int | None = None
    is_smooth: bool = True
    tolerance: float = 2e-5

    def example(self, batch_size=2, seed=0, length=5):
        rng = np.random.default_rng(seed)
        return tf.nest.map_structure(lambda each: each.draw(rng, batch_size, length), self.inputs)

    def specs(self, batch_size=2):
        def spec(each, array):
            return tf.TensorSpec(each.sizes(batch_size, None), tf.as_dtype(array.dtype))

        return tf.nest.map_structure(spec, self.inputs, self.example())

    def outputs(self, module, inputs):
        with contextlib.nullcontext() if self.seed is None else snt.use_seed(self.seed):
            outputs = tf.nest.flatten(self.call(module, *inputs, **self.options))
        return [tf.convert_to_tensor(each) for each in outputs if each is not None]

    def by_name(self, variables):
        named = {v.name.rpartition("/")[2] if self.foreign else v.name: v for v in variables}
        assert len(named) == len(variables)
        return named

    def weights(self, module):
        """Pairs each variable with a value that depends only on its name and shape."""
        named = self.by_name(module.variables).items()
        return [(v, _value_for(name, v)) for name, v in named if name not in self.preset]


def _value_for(name, variable):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    shape, dtype = tuple(variable.shape.as_list()), variable.dtype.base_dtype
    if not dtype.is_floating:
        values = np.ones(shape)
    elif len(shape) < 2 or not variable.trainable:  # Variances and counts are among these.
        values = rng.uniform(0.1, 0.6, shape)
    else:
        values = rng.normal(size=shape) / math.sqrt(math.prod(shape[:-1]))
    return np.asarray(values, dtype.as_numpy_dtype)
