"""The two blocks that tell getters to train or to evaluate."""

import contextlib
from collections.abc import Iterator

from .._core import context
from .._core import training as statements
from .._core.rules import EVALUATING


@contextlib.contextmanager
def training() -> Iterator[None]:
    """A block in which getters train, for modules that have no `is_training` argument to say so.

    A call inside it that passes `is_training=False` still evaluates. Modules go by their own
    argument, not by the block. A `tf.function` that is called in the block gets a trace of its own.

    >>> linear = snt.Linear(1, custom_getter=snt.custom_getters.lora(1, dropout=0.5))
    >>> with snt.custom_getters.training():
    ...     linear(tf.ones([1, 3])).shape
    TensorShape([1, 1])
    """
    switches = tuple(each for each in context.current().rules.switches if each != EVALUATING)
    with context.changed(switches=switches), statements.stated(True):
        yield


@contextlib.contextmanager
def evaluating() -> Iterator[None]:
    """A block in which getters evaluate, whatever `is_training` the calls inside it pass.

    As with `is_training=False`, `lora` drops nothing and `spectral_norm` leaves its vectors as they
    are. In addition, `running_average` gives its averages. Pruning masks apply as always, and Bayes
    by backprop follows its own sampling mode.

    The block affects only getters: a module's own dropout and batch norm follow its `is_training`
    argument. A `tf.function` that is called in the block gets a separate trace.

    >>> linear = snt.Linear(1, custom_getter=snt.custom_getters.lora(1, dropout=0.5))
    >>> with snt.custom_getters.evaluating():
    ...     linear(tf.ones([1, 3])).shape
    TensorShape([1, 1])
    """
    with context.switched_on(EVALUATING), statements.stated(False):
        yield
