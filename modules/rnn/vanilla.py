"""The vanilla RNN."""

from collections.abc import Callable

import tensorflow as tf

from .. import errors
from .._core.hints import CustomGetter, TensorLike
from ..layers.linear import Linear
from ..layers.weighted import ByKey
from ..util import scope_of
from . import arguments
from .hidden_state import HiddenStateCore


class VanillaRNN(HiddenStateCore):
    """The plain recurrent core: `activation(linear(input) + linear(state))`.

    >>> core = snt.VanillaRNN(8)
    >>> output, state = core(tf.ones([2, 5]), core.initial_state(2))
    >>> output.shape
    TensorShape([2, 8])

    `initializers`, `partitioners` and `regularizers` hold a dict for each `Linear`, under
    `in_to_hidden` and `hidden_to_hidden`.
    """

    IN_TO_HIDDEN = "in_to_hidden"
    HIDDEN_TO_HIDDEN = "hidden_to_hidden"
    POSSIBLE_INITIALIZER_KEYS = frozenset({IN_TO_HIDDEN, HIDDEN_TO_HIDDEN})

    def __init__(
        self,
        hidden_size: int,
        activation: Callable[[tf.Tensor], tf.Tensor] = tf.tanh,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        name: str = "vanilla_rnn",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(
            hidden_size,
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            name=name,
            custom_getter=custom_getter,
        )
        if not callable(activation):
            raise TypeError(
                f"{self.scope_name}: activation must be a function, but is {activation!r}. "
                "Pass tf.identity for none."
            )
        self._activation = activation
        with scope_of(self):
            self._in_to_hidden, self._hidden_to_hidden = (
                self._variant_of(Linear)(
                    self._hidden_size,
                    initializers=self._initializers.get(key),
                    partitioners=self._partitioners.get(key),
                    regularizers=self._regularizers.get(key),
                    name=key,
                )
                for key in (self.IN_TO_HIDDEN, self.HIDDEN_TO_HIDDEN)
            )

    def _build(self, input_: TensorLike, prev_state: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes one step on `[batch, features]` inputs; returns the output and the next state."""
        input_ = arguments.floats(self, input_)
        if (input_.shape.rank or 0) > 2:  # The state would be broadcast over the extra axes.
            raise errors.IncompatibleShapeError(arguments.not_one_step(self, input_))
        prev_state = arguments.state(self, prev_state, input_, size=None)
        from_input, from_state = self._in_to_hidden(input_), self._hidden_to_hidden(prev_state)
        arguments.state(self, from_state, input_, [self._hidden_size])
        hidden = self._activation(from_input + from_state)
        return hidden, hidden

    @property
    def in_to_hidden_linear(self) -> Linear:
        """The layer applied to the input."""
        self._ensure_is_connected()
        return self._in_to_hidden

    @property
    def hidden_to_hidden_linear(self) -> Linear:
        """The layer applied to the state."""
        self._ensure_is_connected()
        return self._hidden_to_hidden

    @property
    def in_to_hidden_variables(self) -> tuple[tf.Variable, ...]:
        """The variables of the layer applied to the input."""
        return self.in_to_hidden_linear.get_variables()

    @property
    def hidden_to_hidden_variables(self) -> tuple[tf.Variable, ...]:
        """The variables of the layer applied to the state."""
        return self.hidden_to_hidden_linear.get_variables()
