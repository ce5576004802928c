import pytest
import tensorflow as tf


@pytest.fixture
def run(mode):
    """Calls a module on constant features, sparse ones too, and sets up its look-up tables."""

    def run(module, features):
        def call():
            outputs = module(features() if callable(features) else features)
            if mode.session is not None:
                mode.session.run(tf.compat.v1.tables_initializer())
            return outputs

        return mode.run(call)

    return run
