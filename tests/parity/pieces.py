"""Input shapes and ways to connect modules that several groups use."""

import tensorflow.compat.v1 as tf

IMAGE, SIGNAL, VOLUME, STEPS = (2, 7, 6, 3), (2, 9, 3), (2, 4, 5, 4, 2), (3, 2, 5)


def unroll(core, xs, **kwargs):
    """Steps `core` over the leading axis of `xs`, from its own initial state."""
    state = core.initial_state(int(xs.shape[1]), tf.float32)
    outputs = []
    for x in tf.unstack(xs):
        output, state = core(x, state, **kwargs)
        outputs.append(output)
    return outputs, state


def with_transpose(module):
    return module, module.transpose()


def there_and_back(pair, x, **kwargs):
    return pair[1](pair[0](x, **kwargs), **kwargs)
