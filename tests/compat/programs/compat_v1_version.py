import tensorflow.compat.v1 as tf

assert tf.__version__.startswith("1."), tf.__version__
