import pytest
import tensorflow as tf

v1 = tf.compat.v1


@pytest.fixture(params=["v2", "v1"])
def session(request):
    """The default session of a new graph, with TensorFlow 2's variables and control flow or 1's."""
    with tf.Graph().as_default(), v1.Session() as session:
        if request.param == "v2":
            yield session
            return
        # `disable_v2_behavior` does this too, but cannot be undone.
        had = v1.resource_variables_enabled(), v1.control_flow_v2_enabled()
        v1.disable_resource_variables()
        v1.disable_control_flow_v2()
        try:
            yield session
        finally:
            if had[0]:
                v1.enable_resource_variables()
            if had[1]:
                v1.enable_control_flow_v2()
