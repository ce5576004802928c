"""Noise on the state of a core: recurrent dropout and zoneout."""

import tensorflow as tf

from .._core.hints import Argument, CustomGetter, Nest, Scalar, Size, TensorLike
from .._core.noise import coin_flips
from ..layers import checks
from . import arguments
from .arguments import State
from .core import RNNCore
from .highway import HighwayCore
from .lstm import LSTM, LSTMState
from .wrappers import CoreWrapper


def _flat_probabilities(core: RNNCore, keep_probs: Nest, allow_zero: bool) -> list[Scalar | None]:
    """Returns one probability, or None, for each tensor in the state of `core`."""
    tf.nest.assert_same_structure(core.state_size, keep_probs)
    flat = tf.nest.flatten(keep_probs)
    for keep in flat:
        if keep is None or tf.is_tensor(keep):
            continue
        if not 0 <= keep <= 1 or (keep == 0 and not allow_zero):
            raise ValueError(
                f"{core.scope_name}: a keep probability must be "
                f"{'at least' if allow_zero else 'above'} 0 and at most 1, but is {keep}."
            )
    return flat


class RecurrentDropoutWrapper(CoreWrapper):
    """Multiplies the state of `core` by dropout masks that stay fixed over a sequence.

    The state is `(core_state, masks)`, and `initial_state` and `zero_state` draw the masks.
    `keep_probs` is nested like the core's state, with None for the tensors to leave alone.
    """

    def __init__(self, core: RNNCore, keep_probs: Nest, custom_getter: CustomGetter = None) -> None:
        super().__init__(core, f"{core.module_name}_recdropout", custom_getter=custom_getter)
        flat = _flat_probabilities(core, keep_probs, allow_zero=False)
        self._keep_probs = {index: keep for index, keep in enumerate(flat) if keep is not None}

    def _build(self, inputs: Nest, prev_state: State, **kwargs: Argument) -> tuple[Nest, State]:
        core_state, masks = arguments.parts(self, prev_state, ("core_state", "masks"))
        masks = tf.nest.map_structure(checks.as_tensor, masks)
        output, core_state = self._core(inputs, core_state, **kwargs)
        flat = tf.nest.flatten(core_state)
        for index, mask in zip(self._keep_probs, masks, strict=True):
            flat[index] *= mask
        return output, (tf.nest.pack_sequence_as(core_state, flat), masks)

    def initial_state(self, *args: Argument, **kwargs: Argument) -> tuple[State, list[tf.Tensor]]:
        """Returns the core's initial state, and new masks."""
        return self._with_new_masks(self._core.initial_state(*args, **kwargs))

    def zero_state(self, batch_size: Size, dtype: tf.DType) -> tuple[State, list[tf.Tensor]]:
        """Returns the core's state of zeros, and new masks."""
        return self._with_new_masks(self._core.zero_state(batch_size, dtype))

    def _with_new_masks(self, core_state: State) -> tuple[State, list[tf.Tensor]]:
        flat = tf.nest.flatten(core_state)
        masks = []
        for index, keep in self._keep_probs.items():
            kept = tf.cast(coin_flips(flat[index], keep), tf.float32)
            mask = tf.cast(kept / tf.cast(keep, tf.float32), flat[index].dtype)
            mask.set_shape(flat[index].shape)
            masks.append(mask)
        return core_state, masks

    @property
    def state_size(self) -> tuple[Nest, list[Nest]]:
        """The shapes of one example's core state and masks."""
        flat = tf.nest.flatten(self._core.state_size)
        return self._core.state_size, [flat[index] for index in self._keep_probs]


class ZoneoutWrapper(CoreWrapper):
    """Lets each unit of the state of `core` miss updates at random, or at test time on average.

    `keep_probs` holds the probabilities of taking an update. It is nested like the core's state,
    with None for the tensors to leave alone.
    """

    def __init__(
        self, core: RNNCore, keep_probs: Nest, is_training: bool, custom_getter: CustomGetter = None
    ) -> None:
        super().__init__(core, f"{core.module_name}_zoneout", custom_getter=custom_getter)
        self._keep_probs = _flat_probabilities(core, keep_probs, allow_zero=True)
        self._is_training = is_training

    def _build(self, inputs: Nest, prev_state: State, **kwargs: Argument) -> tuple[Nest, State]:
        output, state = self._core(inputs, prev_state, **kwargs)
        flat = map(self._mix, tf.nest.flatten(prev_state), tf.nest.flatten(state), self._keep_probs)
        return output, tf.nest.pack_sequence_as(state, list(flat))

    def _mix(self, old: TensorLike, new: tf.Tensor, keep: Scalar | None) -> tf.Tensor:
        if keep is None:
            return new
        old = tf.convert_to_tensor(old, new.dtype)
        if self._is_training:
            return tf.where(coin_flips(new, keep), new, old)
        if tf.is_tensor(keep):
            keep = tf.cast(keep, new.dtype)
        return old * (1 - keep) + new * keep


def lstm_with_recurrent_dropout(
    hidden_size: int, keep_prob: Scalar = 0.5, **kwargs: Argument
) -> tuple[RNNCore, LSTM]:
    """Returns an LSTM with dropout on its hidden state, and the same LSTM without, for testing.

    One mask serves a whole sequence (Gal and Ghahramani, 2016). It is part of the training core's
    state, so call `initial_state` for each batch. Further keywords go to `LSTM`.

    >>> train_core, test_core = snt.lstm_with_recurrent_dropout(8, keep_prob=0.75)
    >>> output, state = train_core(tf.ones([2, 5]), train_core.initial_state(2))
    >>> output.shape
    TensorShape([2, 8])
    """
    core = LSTM(hidden_size, **kwargs)
    return RecurrentDropoutWrapper(core, LSTMState(keep_prob, None)), core


def highway_core_with_recurrent_dropout(
    hidden_size: int, num_layers: int, keep_prob: Scalar = 0.5, **kwargs: Argument
) -> tuple[RNNCore, HighwayCore]:
    """As `lstm_with_recurrent_dropout`, for a `HighwayCore`.

    >>> train_core, test_core = snt.highway_core_with_recurrent_dropout(8, num_layers=2)
    >>> output, state = train_core(tf.ones([2, 5]), train_core.initial_state(2))
    >>> output.shape
    TensorShape([2, 8])
    """
    core = HighwayCore(hidden_size, num_layers, **kwargs)
    return RecurrentDropoutWrapper(core, keep_prob), core


def lstm_with_zoneout(
    hidden_size: int, keep_prob_c: Scalar = 0.5, keep_prob_h: Scalar = 0.95, **kwargs: Argument
) -> tuple[RNNCore, RNNCore]:
    """Returns a training core and a test core with zoneout (Krueger et al., 2016), on one LSTM.

    In training, a unit of the cell takes its new value with probability `keep_prob_c`, and one of
    the hidden state with `keep_prob_h`. The test core takes the expected value. Further keywords
    go to `LSTM`.

    The choice is drawn anew at each step, so the state holds no masks. Zoneout only affects the
    state: a step's output is the LSTM's own.

    >>> train_core, test_core = snt.lstm_with_zoneout(8)
    >>> output, state = test_core(tf.ones([2, 5]), test_core.initial_state(2))
    >>> output.shape
    TensorShape([2, 8])
    """
    return with_zoneout(LSTM(hidden_size, **kwargs), keep_prob_c, keep_prob_h)


def with_zoneout(core: LSTM, keep_prob_c: Scalar, keep_prob_h: Scalar) -> tuple[RNNCore, RNNCore]:
    """The two cores of `lstm_with_zoneout`, around an LSTM that exists."""
    keep_probs = LSTMState(keep_prob_h, keep_prob_c)
    wrapper = core._variant_of(ZoneoutWrapper)
    return wrapper(core, keep_probs, True), wrapper(core, keep_probs, False)
