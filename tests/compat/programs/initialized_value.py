import tensorflow as tf

tf.enable_resource_variables()
a = tf.get_variable("a", [2])
b = tf.get_variable("b", initializer=a.initialized_value())
tf.Session().run(b.initializer)
