"""The variables and look-up tables of `DenseFeatures`."""

import copy
import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import Mode, in_modes

fc, tf1 = tf.feature_column, tf.compat.v1
without_xla = in_modes("graph", "eager", "function")
FEATURES = {"my words/é": ["b", "a", "?"]}
NAME = "dense_features/my_words___embedding/embedding_weights"


def embedding(**options):
    words = fc.categorical_column_with_vocabulary_list("my words/é", ["a", "b"], num_oov_buckets=1)
    return fc.embedding_column(words, 2, **options)


def from_file(path, text, **options):
    path.write_text(text)
    words = fc.categorical_column_with_vocabulary_file("my words/é", str(path), **options)
    return fc.indicator_column(words)


def tables_of(module):
    found = tf.train.TrackableView(module).descendants()
    return [each for each in found if isinstance(each, tf.lookup.StaticHashTable)]


@without_xla
def test_getters_see_the_variable_once_in_each_call(mode, run):
    seen = []

    def doubled(getter, name, *args, **kwargs):
        seen.append(name)
        return 2 * getter(name, *args, **kwargs)

    module = snt.DenseFeatures(embedding(), custom_getter={"my_words": doubled})
    run(module, FEATURES)
    seen.clear()
    outputs = run(module, FEATURES)
    assert seen == [NAME]
    assert [v.name for v in module.variables] == [f"{NAME}:0"]
    np.testing.assert_allclose(outputs, 2 * mode.evaluate(module.variables[0])[[1, 0, 2]])


@pytest.mark.parametrize(("of_module", "of_column"), [(True, False), (False, True)])
def test_either_can_freeze_a_table(of_module, of_column):
    module = snt.DenseFeatures(embedding(trainable=of_column), trainable=of_module)
    module(FEATURES), module(FEATURES)
    assert (len(module.variables), module.trainable_variables) == (1, ())


@pytest.mark.parametrize("partitioner", [None, tf1.fixed_size_partitioner(2)])
def test_a_checkpoint_restores_before_the_first_call(tmp_path, partitioner):
    saved, fresh = (snt.DenseFeatures(embedding(), partitioner) for _ in range(2))
    expected = saved(FEATURES)
    path = tf.train.Checkpoint(model=saved).save(tmp_path / "model")
    status = tf.train.Checkpoint(model=fresh).restore(path)
    np.testing.assert_array_equal(tf.function(lambda: fresh(FEATURES))(), expected)
    status.assert_consumed()
    keys = [key for key, _ in tf.train.list_variables(path) if key.startswith("model/")]
    assert len(keys) == len(saved.variables)
    assert all(key.startswith("model/my_words___embedding/embedding_weights/") for key in keys)


def test_a_saver_carries_the_weights_from_a_graph_to_eager_mode(tmp_path):
    with Mode("graph") as mode:
        module = snt.DenseFeatures(embedding(), tf1.fixed_size_partitioner(2))
        outputs = module(FEATURES)
        mode.session.run(tf1.tables_initializer())
        expected = mode.evaluate(outputs)
        path = snt.get_saver(module).save(mode.session, str(tmp_path / "model"))
    module = snt.DenseFeatures(embedding())
    module(FEATURES)
    snt.get_saver(module).restore(None, path)
    np.testing.assert_array_equal(module(FEATURES), expected)


@pytest.mark.parametrize("anew", [False, True], ids=["held", "made in _build"])
def test_a_saved_model_has_the_tables_and_their_files(tmp_path, anew):
    columns = [embedding(), from_file(tmp_path / "words.txt", "?\nb\n", num_oov_buckets=1)]
    root = tf.Module()
    root.model = snt.Module(lambda x: snt.DenseFeatures(columns)(x), name="parent")
    if not anew:
        root.model = snt.DenseFeatures(columns, tf1.fixed_size_partitioner(2))
    root.serve = tf.function(
        lambda words: root.model({"my words/é": words}), [tf.TensorSpec([None], tf.string)]
    )
    words = FEATURES["my words/é"]
    expected = root.serve(words).numpy()
    assert expected[:, 2:].tolist() == [[0, 1, 0], [0, 0, 1], [1, 0, 0]]
    folder = str(tmp_path / "saved")
    tf.saved_model.save(root, folder, signatures=root.serve)
    (tmp_path / "words.txt").unlink()

    loaded = tf.saved_model.load(folder)
    np.testing.assert_array_equal(loaded.serve(words), expected)
    np.testing.assert_array_equal(root.model(FEATURES), expected)
    with tf.Graph().as_default(), tf1.Session() as session:  # As a model server loads it.
        served = tf1.saved_model.load(session, ["serve"], folder).signature_def["serving_default"]
        outputs = session.run(served.outputs["output_0"].name, {served.inputs["words"].name: words})
    np.testing.assert_array_equal(outputs, expected)


def test_a_deep_copy_has_its_own_weights():
    module = snt.DenseFeatures(embedding())
    before = module(FEATURES)
    copied = copy.deepcopy(module)
    module.variables[0].assign(tf.zeros([3, 2]))
    assert not module(FEATURES).numpy().any()
    del module
    np.testing.assert_array_equal(copied(FEATURES), before)
    assert len(tables_of(copied)) == 1


def test_tables_are_built_once_even_for_a_module_made_in_each_call():
    parent = snt.Module(lambda x: snt.DenseFeatures(embedding())(x), name="parent")
    expected = parent(FEATURES)
    (table,) = tables_of(parent)
    np.testing.assert_array_equal(parent(FEATURES), expected)
    np.testing.assert_array_equal(tf.function(lambda: parent(FEATURES))(), expected)
    assert tables_of(parent) == [table]


@in_modes("eager", "function")
def test_tables_go_with_their_module(run):
    module = snt.DenseFeatures(embedding())
    run(module, FEATURES)
    (table,) = tables_of(module)
    # A handle with a name would leave its table in TensorFlow's resource manager for good.
    assert "Anonymous" in repr(table.resource_handle)
    assert tf1.get_collection(tf1.GraphKeys.TABLE_INITIALIZERS) == []
    handle = weakref.ref(table.resource_handle)
    del module, table
    gc.collect()
    assert handle() is None


def test_a_new_module_reads_a_vocabulary_file_again(tmp_path):
    path = tmp_path / "words.txt"
    first = snt.DenseFeatures(from_file(path, "a\nb\n"))
    assert first(FEATURES).numpy().tolist() == [[0, 1], [1, 0], [0, 0]]
    second = snt.DenseFeatures(from_file(path, "b\na\n"))
    assert second(FEATURES).numpy().tolist() == [[1, 0], [0, 1], [0, 0]]


def test_two_vocabularies_for_one_feature_and_a_graph_after_eager_calls():
    forward = fc.categorical_column_with_vocabulary_list("x", ["a", "b"])
    backward = fc.categorical_column_with_vocabulary_list("x", ["b", "a"])
    weighted = fc.weighted_categorical_column(backward, "w")
    module = snt.DenseFeatures([fc.indicator_column(forward), fc.indicator_column(weighted)])
    features = {"x": ["a"], "w": [3.0]}
    assert module(features).numpy().tolist() == [[1, 0, 0, 3]]
    with Mode("graph") as mode:
        outputs = module(features)
        mode.session.run(tf1.tables_initializer())
        assert mode.evaluate(outputs).tolist() == [[1, 0, 0, 3]]


def test_with_the_behaviour_of_tensorflow_1():
    switches = [
        (tf1.disable_v2_tensorshape, tf1.enable_v2_tensorshape),
        (tf1.disable_resource_variables, tf1.enable_resource_variables),
        (tf1.disable_control_flow_v2, tf1.enable_control_flow_v2),
        (tf1.disable_tensor_equality, tf1.enable_tensor_equality),
    ]
    try:
        for disable, _ in switches:
            disable()
        with Mode("graph") as mode:
            module = snt.DenseFeatures(embedding(), tf1.fixed_size_partitioner(2))
            words = tf1.placeholder_with_default(["b", "a"], [None])
            outputs = tf.cond(
                tf.size(words) > 0, lambda: module({"my words/é": words}), lambda: tf.zeros([0, 2])
            )
            mode.session.run(tf1.tables_initializer())
            rows = np.concatenate(mode.evaluate(module.variables))
            np.testing.assert_array_equal(mode.evaluate(outputs), rows[[1, 0]])
    finally:
        for _, enable in switches:
            enable()


class Scaled(tf.__internal__.feature_column.DenseColumn):
    """A user's column, with a variable and a resource."""

    name, variable_shape, parents, parse_example_spec = "scaled", [1], ("x",), None
    _is_v2_column = True
    creations = 0

    def __init__(self, variable="gain", resource="offset"):
        self.variable, self.resource = variable, resource

    def create_state(self, state_manager):
        self.creations += 1
        state_manager.create_variable(self, "gain", [1], initializer=tf.constant_initializer(3))
        state_manager.add_resource(self, "offset", 1.0)

    def transform_feature(self, transformation_cache, state_manager):
        gain = state_manager.get_variable(self, self.variable)
        offset = state_manager.get_resource(self, self.resource)
        return transformation_cache.get("x", state_manager) * gain + offset

    def get_dense_tensor(self, transformation_cache, state_manager):
        return transformation_cache.get(self, state_manager)


def test_a_column_of_your_own(run):
    column = Scaled()
    module = snt.DenseFeatures(column)
    for x in (1.0, 2.0):
        assert run(module, {"x": [x]}).tolist() == [[3 * x + 1]]
    assert [v.name for v in module.variables] == ["dense_features/scaled/gain:0"]
    assert column.creations == 1


@pytest.mark.parametrize("kind", ["variable", "resource"])
def test_state_that_a_column_never_made(kind):
    with pytest.raises(ValueError, match=f"'scaled' has no {kind} 'other'"):
        snt.DenseFeatures(Scaled(**{kind: "other"}))({"x": [1.0]})
