"""Nested lists, tuples and dicts, under the names that Sonnet 1 gave these functions.

New code can use `tf.nest`.

>>> snt.nest.map(lambda x: 2 * x, {"a": [1, 2], "b": 3})
{'a': [2, 4], 'b': 6}
"""

import tensorflow as tf

from ._core.private_tf import tf_ops

assert_same_structure = tf.nest.assert_same_structure
assert_shallow_structure = tf_ops.assert_shallow_structure
flatten = flatten_iterable = tf.nest.flatten
flatten_dict_items = tf_ops.flatten_dict_items
flatten_up_to = tf_ops.flatten_up_to
is_iterable = is_sequence = tf.nest.is_nested
map = tf.nest.map_structure
map_up_to = tf_ops.map_structure_up_to
pack_iterable_as = pack_sequence_as = tf.nest.pack_sequence_as
