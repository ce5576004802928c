"""Making the randomness that knows nothing of `next_seed`, as in initializers, follow a seed."""

import contextlib
import math
import random
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from .. import errors
from .._core import lookup, seeds
from .._core.hints import ShapeLike, TensorLike

_WITHIN_TWO_SIGMA = math.erf(2 / math.sqrt(2))


class Sampler:
    """TensorFlow's random ops, each with a seed from `draw`. The floats are alike in every mode."""

    def __init__(self, draw: Callable[[], tf.Tensor]) -> None:
        self._draw = draw

    def replaces_seed_of(self, caller: object) -> bool:
        """True for a Keras initializer that picked its own seed."""
        return lookup.for_new_variable(caller) is not caller

    def uniform(self, shape: ShapeLike, dtype: tf.DType) -> tf.Tensor:
        """Between 0 and 1, which rounding to half precision must not reach."""
        dtype = tf.as_dtype(dtype)
        below_one = np.nextafter(dtype.as_numpy_dtype(1), dtype.as_numpy_dtype(0))
        return tf.minimum(tf.cast(seeds.uniform(shape, self._draw()), dtype), below_one)

    def normal(self, shape: ShapeLike, dtype: tf.DType, share: float = 1.0) -> tf.Tensor:
        """From the middle `share` of the standard normal distribution."""
        centred = (2 * seeds.uniform(shape, self._draw()) - 1) * share
        return tf.cast(math.sqrt(2) * tf.math.erfinv(centred), dtype)

    def truncated_normal(self, shape: ShapeLike, dtype: tf.DType) -> tf.Tensor:
        """Standard normal, within two standard deviations."""
        return self.normal(shape, dtype, _WITHIN_TWO_SIGMA)

    def integers(self, shape: ShapeLike, minval: tf.Tensor, maxval: tf.Tensor) -> tf.Tensor:
        """From `minval` up to `maxval`, which is left out."""
        return tf.random.stateless_uniform(shape, self._draw(), minval, maxval, minval.dtype)

    def categorical(
        self, logits: tf.Tensor, num_samples: int, output_dtype: tf.DType = tf.int64
    ) -> tf.Tensor:
        """Classes for each row of `logits`."""
        return tf.random.stateless_categorical(logits, num_samples, self._draw(), output_dtype)

    def shuffle(self, value: TensorLike) -> tf.Tensor:
        """The rows in a random order."""
        return tf.gather(value, tf.argsort(seeds.uniform(tf.shape(value)[:1], self._draw())))


@contextlib.contextmanager
def seeding_python(seed: TensorLike) -> Iterator[None]:
    """Seeds the global generators of Python and NumPy for a block, and then puts them back."""
    known = tf.get_static_value(seed) if tf.is_tensor(seed) else seed
    words = [] if known is None else np.ravel(np.asarray(known, object)).tolist()
    number = hash(tuple(map(int, words))) % 2**32
    before = random.getstate(), np.random.get_state()
    random.seed(number)
    np.random.seed(number)
    try:
        yield
        if known is None and np.random.random() != np.random.RandomState(number).random():
            raise errors.NotSupportedError(
                "An initial value is drawn with NumPy, which cannot follow a seed that is only "
                "known when the graph runs. Call init eagerly, or draw with tf.random."
            )
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])
