import tensorflow as tf
import tensorflow_probability as tfp

tfp.distributions.MultivariateNormalDiag(loc=tf.zeros(3), scale_identity_multiplier=2.0)
