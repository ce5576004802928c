"""Expressions, many with odd arguments, whose values or errors `record.py` takes down."""

import copy
import gzip
import pathlib
import pickle
import struct
import tempfile

import numpy as np
import sonnet as snt
import tensorflow as tf
from sonnet.python.modules import util

QUESTIONS = """
[util.to_snake_case(s) for s in "version0p1vfxObject a1b2 X__Y _Lead_ v2Net a_Bc HTTP2Go".split()]
snt.parse_string_to_constructor("sonnet.python.modules.basic.Linear") is snt.Linear
snt.parse_string_to_constructor("snt.wrap_with_spectral_norm") is snt.wrap_with_spectral_norm
snt.parse_string_to_constructor("sonnet.python.nothing.Linear")
snt.LayerNorm(True)
snt.LayerNorm([1, False])
snt.nets.ConvNet2D([2], [3], [1], ["SAME"], use_batch_norm=[True])
snt.nets.ConvNet2D([2], [3], [1], ["SAME"], use_batch_norm=1).use_batch_norm
snt.BatchFlatten(2)(x(4, None, None)).name
snt.BatchReshape([-1])(x(4, None)).name
snt.BatchReshape([3])(x(4, None))
snt.BatchFlatten()(x(4, None, 2))
names(snt.LSTM(3).initial_state(2, trainable=True))
names(snt.DeepRNN([snt.LSTM(3), snt.GRU(3)]).initial_state(2, trainable=True))
names(snt.trainable_initial_state(2, (3, 4), tf.float32, name="start"))
names(snt.LSTM(3).initial_state(2))
names(snt.GRU(3).zero_state(2, tf.float32))
type(x(2)) is tf.Tensor, type(x(2) + 1) in (tf.Tensor,), type(x(2)).__name__
type(copy.copy(x(2))) is tf.compat.v1.Tensor, isinstance(1, tf.Tensor), issubclass(int, tf.Tensor)
tf.Session().run(tf.py_function(lambda t: isinstance(t, tf.Tensor), [1], tf.bool))
isinstance(tf.get_variable("v", [1], use_resource=True), tf.Variable), isinstance(x(1), tf.Variable)

sizes(tf.TensorShape([4.0, None, np.ceil(2.5), np.float32(2), np.array([5]), np.array(6.0)]))
sizes(tf.TensorShape(4.0), tf.TensorShape(np.array([2.0, 3.0])), x(None, 8 / 2))
sizes(tf.get_variable("v", [4.0, 2]), tf.zeros(4.0), tf.ones([400.0, 20]))
sizes(*tf.get_variable("v", [4.0], partitioner=tf.fixed_size_partitioner(2)))
sizes(tf.ensure_shape(x(None), [4.0]), tf.TensorSpec([4.0]), snt.get_lagrange_multiplier([4.0]))
sizes(*tf.nn.dynamic_rnn(tf.contrib.rnn.GRUCell(4.0), x(2, 3, 3), dtype=tf.float32))
sizes(snt.trainable_initial_state(2, 4.0, tf.float32), snt.Linear(4.0)(x(2, 3)))
x(4).shape == [4.0], x(4).shape[0] == 4.0, x(4).shape[0] == 4.5, x(4).shape[0] * 2.0
tf.get_variable("v", [4.5])
x(None, 4.5)
x(-2.0)
x(float("nan"))
tf.TensorShape("28")
tf.TensorShape([np.array([2, 3])])
x(4).shape[0] * 0.5
x(4).shape[0] / 2
tf.reshape(x(4), [2.0, 2])
tf.random_normal([4.0])

type(np.meshgrid([1, 2], [3])), type(np.broadcast_arrays(1, [2])), type(np.gradient(np.eye(2)))
np.stack(map(np.ones, [2, 2]), axis=1).shape, np.hstack({"a": [1], "b": [2]}.values())
np.array([[1], [2, 3]]).tolist(), np.asarray([np.ones(2), 1]).dtype
np.array([[1], [2, 3]], dtype=float)
np.array([[1], [2, 3]], copy=False).shape, np.array([1], np.float32, copy=False)
np.array(["a"], float)
np.fromstring(np.arange(2, dtype=np.int16).tostring(), np.int16), np.fromstring("1 2", sep=" ")
np.fromstring(b"ab", np.uint8).flags.writeable
np.histogram([1, 2, 2], 2, normed=True)[0], np.percentile([1, 4], 50, interpolation="lower")
np.reshape([1, 2], newshape=(2, 1)), np.reshape(a=[1], newshape=()), np.corrcoef([1, 2], ddof=0)
np.arange(4).ptp(), np.ones(1, "<i2").newbyteorder(), np.msort([[2], [1]]), np.alen(3)
changed(lambda a: a.itemset(3, 7)), changed(lambda a: a.itemset((0, 1), 7))
np.cast[np.float32]([1]).dtype, np.issubsctype(np.ones(1), np.floating), np.in1d([[1]], [1])
issubclass(np.VisibleDeprecationWarning, Warning), np.cfloat, np.int0, np.NZERO
np.sum(np.ones(2) * n for n in range(3)), np.sum([[1, 2]], axis=1), np.lib.pad([1], 1, "constant")
np.unique([[3, 1], [1, 2]], True, True, return_counts=True), np.unique([[3, 1]] * 2, axis=0)
np.linalg.solve([np.eye(2), 2 * np.eye(2)], [[1, 2], [3, 4]]), np.linalg.solve([[2]], [[1, 4]])
np.linalg.solve([[2, 0], [0, 4]], b=[1, 2]), str([np.float32(0.5), np.int64(1)])
pickle.loads(pickle.dumps(np.array)) is np.array, copy.deepcopy(np.stack) is np.stack

hparams().parse("i=2, f=3,b=1,l=[3 4],s=/a b=c,").values()
hparams().parse("b=True,l=[],s=").values()
hparams().parse("i=2.0")
hparams().parse("b=no")
hparams().parse("l=3")
hparams().parse("i=[3]")
hparams().parse("l[0]=5")
hparams().parse("z=1")
hparams().parse("i=2,i=3")
hparams().parse("i")
hparams().parse_json('{"f": 2, "n": "any", "l": [5]}').to_json(sort_keys=True)
hparams().override_from_dict({"i": True})
hparams().set_hparam("s", 2)
hparams().set_hparam("f", "2")
hparams().set_hparam("z", 2)
hparams().add_hparam("parse", 2)
hparams().add_hparam("empty", [])
hparams().get("z", 3), hparams().get("f", 3), hparams().get("l", [1]), "i" in hparams()
hparams().get("i", 2.5)
hparams().get("i", [2])
str(hparams()), repr(hparams()), hparams().get_model_structure()
[(h.del_hparam("i"), h.del_hparam("z"), sorted(h.values())) for h in [hparams()]]

words(0), words(1)
list(tf.contrib.learn.preprocessing.tokenizer(["It's HTTPServer x-y 3.5 aB_c CamelCase AB1"]))
tf.contrib.layers.embed_sequence([[1]], 3, 2).shape.as_list(), names(tf.model_variables())
tf.contrib.layers.embed_sequence([[1]])
[mnist(one_hot=True, seed=1).train.next_batch(2), mnist(reshape=False).test.images.shape]
[(d.next_batch(3)[1], d.epochs_completed) for d in [mnist(seed=2).train] for _ in range(4)]
mnist(dtype=tf.uint8).validation.next_batch(1, shuffle=False)
mnist(dtype=tf.int32)
mnist(validation_size=7)
""".strip().splitlines()
QUESTIONS = [text for text in QUESTIONS if text]


def x(*shape):
    return tf.placeholder(tf.float32, shape)


def names(nest):
    return [tensor.name for tensor in tf.nest.flatten(nest)]


def sizes(*values):
    return [getattr(value, "shape", value).as_list() for value in values]


def changed(change):
    array = np.zeros((2, 2), int)
    change(array)
    return array


def hparams():
    return tf.contrib.training.HParams(i=1, f=0.5, s="a", b=False, l=[1, 2], n=None)


def mnist(validation_size=1, **options):
    from tensorflow.examples.tutorials.mnist import input_data

    with tempfile.TemporaryDirectory() as folder:
        for split in ("train", "t10k"):
            images = struct.pack(">4I", 2051, 6, 1, 2) + bytes(range(0, 240, 20))
            labels = struct.pack(">2I", 2049, 6) + bytes(range(6))
            for name, content in [("images-idx3", images), ("labels-idx1", labels)]:
                pathlib.Path(folder, f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
        return input_data.read_data_sets(folder, validation_size=validation_size, **options)


def words(min_frequency):
    processor = tf.contrib.learn.preprocessing.VocabularyProcessor(4, min_frequency)
    rows = list(processor.fit_transform(["b a a, d e", "c b a z c", "q"]))
    with tempfile.TemporaryDirectory() as folder:
        processor.save(folder + "/words")
        restored = type(processor).restore(folder + "/words")
    return [rows, *restored.reverse(rows), len(restored.vocabulary_), *restored.transform(["x a"])]


def plain(value):
    """A value as JSON would give it back."""
    if isinstance(value, (np.ndarray, np.generic)):
        return plain(value.tolist())
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, float):
        return round(value, 6)
    return value if isinstance(value, (int, str, type(None))) else str(value)


def ask(text):
    libraries = {"copy": copy, "np": np, "pickle": pickle, "snt": snt, "util": util}
    with tf.Graph().as_default():
        try:
            return plain(eval(text, {**globals(), **libraries}))
        except (KeyError, TypeError, ValueError) as error:
            return {"raises": type(error).__name__}
