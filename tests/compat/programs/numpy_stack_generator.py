import numpy as np

assert np.vstack(np.arange(2) + i for i in range(3)).shape == (3, 2)
assert np.fromstring("ab", dtype=np.uint8).tolist() == [97, 98]
