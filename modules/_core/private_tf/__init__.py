"""Everything that the library takes from outside TensorFlow's stable API, by subject."""
