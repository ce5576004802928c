"""The models of images: `ViT`, and what `ResNet` has in common with it."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet.nets import from_pretrained
from tests.published.support import RECORDED, answers, assert_gives_answers, change_tensors, copy

ANY_SIZE = [tf.TensorSpec([None, None, None, 3])]


@pytest.fixture(scope="module")
def vit():
    return from_pretrained(RECORDED / "vit")


def gradients(model, images, **options):
    with tf.GradientTape() as tape, snt.use_seed(1):
        loss = tf.reduce_sum(tf.sin(model(images, **options)))
    return tape.gradient(loss, model.trainable_variables)


@pytest.mark.parametrize("mode", ["eager", "function", "xla"])
def test_positions_are_interpolated_as_in_transformers(vit, mode):
    def call(images):
        return vit(images, interpolate_positions=True)

    if mode != "eager":
        call = tf.function(call, ANY_SIZE, jit_compile=mode == "xla")
    recorded = answers("vit")
    for size, outputs in [
        ("images", "outputs"),
        *((x, f"{x}_outputs") for x in ("larger", "narrower")),
    ]:
        np.testing.assert_allclose(call(recorded[size]), recorded[outputs], atol=5e-5)


def test_interpolating_an_oblong_table_to_its_own_size_changes_nothing():
    model, recorded = from_pretrained(RECORDED / "vit_oblong"), answers("vit_oblong")
    outputs = model(recorded["images"], interpolate_positions=True)
    np.testing.assert_allclose(outputs, recorded["outputs"], atol=5e-5)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ([1, 3, 8, 8], {}, r"vit.* \[batch, height, width, 3\].*tf.transpose"),
        ([8, 8, 3], {}, r"image\[None\]"),
        ([1, 8, 8, 4], {}, "num_channels"),
        ([1, 4, 16, 3], {}, "interpolate_positions=True. Expected 8 but got 4"),
        ([1, 8, 9, 3], {}, "Expected 8 but got 9"),
        ([1, 3, 8, 3], {"interpolate_positions": True}, "smaller than a patch"),
    ],
)
def test_images_of_a_wrong_shape_are_refused_with_the_cure(vit, shape, options, message):
    with pytest.raises((ValueError, snt.IncompatibleShapeError), match=message):
        vit(tf.zeros(shape), **options)
    assert_gives_answers(vit, "vit")


def test_a_size_that_is_only_known_at_run_time_is_checked_then(vit):
    same_number_of_patches = tf.zeros([1, 4, 16, 3])
    with pytest.raises(tf.errors.InvalidArgumentError, match="interpolate_positions"):
        tf.function(vit, ANY_SIZE)(same_number_of_patches)


def test_pixels_that_are_integers_are_refused(vit):
    with pytest.raises(TypeError, match="takes float inputs"):
        vit(np.zeros([1, 8, 8, 3], np.uint8))


def test_the_embedding_is_the_class_token():
    model, recorded = (
        from_pretrained(RECORDED / "vit_oblong", task="embedding"),
        answers("vit_oblong"),
    )
    np.testing.assert_allclose(model(recorded["images"]), recorded["outputs"][:, 0], atol=5e-5)


@pytest.mark.parametrize("name", ["vit", "vit_oblong"])
def test_a_new_head_reads_the_published_body(name):
    model = from_pretrained(RECORDED / name, task="classification", labels=["a", "b"])
    images, weights = answers(name)["images"], snt.variables_by_path(model)
    features = from_pretrained(RECORDED / name, task="embedding")(images)
    assert model.labels == ("a", "b")
    np.testing.assert_allclose(model(images), features @ weights["head/output/w"], atol=1e-6)


@pytest.mark.parametrize("rate", ["hidden_dropout_prob", "attention_probs_dropout_prob"])
def test_dropout_applies_only_in_training_and_remat_repeats_it(rate, tmp_path):
    plain = from_pretrained(copy("vit", tmp_path, **{rate: 0.5}))
    assert_gives_answers(plain, "vit")
    images = answers("vit")["images"]
    expected = gradients(plain, images, is_training=True)
    assert not np.allclose(expected[-1], gradients(plain, images)[-1], atol=1e-3)
    recomputed = gradients(plain, images, is_training=True, remat=True)
    for ours, theirs in zip(recomputed, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("name", ["vit", "resnet"])
def test_remat_runs_the_blocks_again(name):
    def count_ops(**options):
        model = from_pretrained(RECORDED / name, **options)
        step = tf.function(lambda: gradients(model, answers(name)["images"], is_training=True))
        return str(step.get_concrete_function().graph.as_graph_def()).count(
            'op: "Conv2D"' if name == "resnet" else 'op: "Softmax"'
        )

    assert count_ops(remat=True) > count_ops()


@pytest.mark.parametrize(
    ("dtype", "atol"), [("bfloat16", 0.1), ("float16", 0.02), ("float64", 5e-5)]
)
def test_another_dtype(dtype, atol):
    model, recorded = from_pretrained(RECORDED / "vit", dtype=dtype), answers("vit")
    outputs = model(recorded["larger"], interpolate_positions=True)
    assert outputs.dtype == dtype
    np.testing.assert_allclose(np.float32(outputs), recorded["larger_outputs"], atol=atol)


def test_in_a_graph():
    recorded = answers("vit")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        images = tf.compat.v1.placeholder(tf.float32)
        logits = from_pretrained(RECORDED / "vit")(images)
        session.run(tf.compat.v1.global_variables_initializer())
        ours = session.run(logits, {images: recorded["images"]})
    np.testing.assert_allclose(ours, recorded["outputs"], atol=5e-5)


def test_the_mask_token_of_pretraining_is_left_out(tmp_path):
    token = {"vit.embeddings.mask_token": np.ones([1, 1, 8], np.float32)}
    change_tensors(copy("vit", tmp_path), lambda tensors: tensors | token)
    assert_gives_answers(from_pretrained(tmp_path), "vit")


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("vit", {"image_size": 65536}, "position_embeddings' to have shape"),
        ("vit", {"image_size": 65536, "patch_size": 65536, "num_channels": 4096}, "projection"),
        ("vit", {"image_size": 10**9}, "image_size must be a whole number from 1 to 65,536"),
        ("vit", {"image_size": [8, 10**30]}, "a height and a width"),
        ("vit", {"patch_size": [4]}, "a height and a width"),
        ("vit", {"patch_size": 9}, "must fit into"),
        ("vit", {"hidden_size": 2**30}, "projection"),
        ("vit", {"num_hidden_layers": 900}, "the number of layers in the weights"),
        ("vit", {"qkv_bias": False}, r"\.bias', which has no place"),
        ("resnet", {"depths": [10**6, 1]}, "add up to at most 1,000"),
        ("resnet", {"depths": [1] * 10**6, "hidden_sizes": [8] * 10**6}, "add up to at most"),
        ("resnet", {"depths": [900, 1]}, "depths must be the number of layers in the weights"),
        ("resnet", {"depths": [1] * 900, "hidden_sizes": [8] * 900}, "layers in the weights"),
        ("resnet", {"hidden_sizes": [8] * 10**6}, "a width for each of the 2 stages"),
        ("resnet", {"embedding_size": 2**30}, "embedder.convolution.weight' to have shape"),
    ],
)
def test_a_config_that_does_not_fit_is_refused_before_it_takes_memory(
    name, settings, message, tmp_path
):
    with pytest.raises((ValueError, snt.NotSupportedError), match=message):
        from_pretrained(copy(name, tmp_path, **settings))


def test_a_resnet_with_more_blocks_in_a_stage_than_stages(tmp_path):
    def repeat_a_block(tensors):
        block = {key: x for key, x in tensors.items() if "stages.0.layers.1." in key}
        more = {key.replace("layers.1", f"layers.{i}"): block[key] for key in block for i in (2, 3)}
        return tensors | more

    model = from_pretrained(change_tensors(copy("resnet", tmp_path, depths=[4, 1]), repeat_a_block))
    assert "stage_0_block_3/layer_0/conv/w" in snt.variables_by_path(model)


def test_the_embedding_of_a_resnet_is_what_its_classifier_reads():
    model, recorded = from_pretrained(RECORDED / "resnet", task="embedding"), answers("resnet")
    head = snt.variables_by_path(from_pretrained(RECORDED / "resnet"))
    logits = model(recorded["images"]) @ head["head/w"] + head["head/b"]
    np.testing.assert_allclose(logits, recorded["outputs"], atol=5e-5)
    assert model.labels == ()


@pytest.mark.parametrize("mode", ["eager", "function", "xla", "saved_model"])
def test_without_is_training_a_resnet_evaluates_and_gives_no_gradient(mode, tmp_path):
    model, recorded = from_pretrained(RECORDED / "resnet", task="classification"), answers("resnet")
    call = (
        model
        if mode == "eager"
        else tf.function(lambda x: model(x), ANY_SIZE, jit_compile=mode == "xla")
    )
    if mode == "saved_model":
        tf.saved_model.save(tf.train.Checkpoint(model=model, call=call), str(tmp_path))
        loaded = tf.saved_model.load(str(tmp_path))
        call = loaded.call
    np.testing.assert_allclose(call(recorded["images"]), recorded["outputs"], atol=5e-5)

    def train():
        with tf.GradientTape() as tape:
            logits = call(recorded["images"])
        tape.gradient(logits, tape.watched_variables())

    with pytest.raises(LookupError, match=r"resnet.* pass is_training=True"):
        train()
    assert all(np.any(x) for x in gradients(model, recorded["images"], is_training=False)[-2:])


def test_a_graph_cannot_train_a_resnet_without_is_training():
    with tf.Graph().as_default():
        logits = snt.nets.ResNet(2, [1], [4], 2)(tf.ones([2, 5, 5, 3]))
        with pytest.raises(LookupError, match="pass is_training=True"):
            tf.compat.v1.train.AdamOptimizer().minimize(tf.reduce_sum(logits))


def test_remat_changes_neither_the_gradients_of_a_resnet_nor_its_statistics():
    def after_a_step(**options):
        model = from_pretrained(RECORDED / "resnet", **options)
        return [*gradients(model, answers("resnet")["images"], is_training=True), *model.variables]

    for ours, theirs in zip(after_a_step(remat=True), after_a_step(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_the_labels_of_a_resnet():
    small = {"depths": [1], "channels": [4], "stem_channels": 2}
    named = snt.nets.ResNet(labels=["cat", "dog"], **small)
    assert (named.labels, named(tf.ones([1, 5, 5, 3])).shape) == (("cat", "dog"), [1, 2])
    assert snt.nets.ResNet(2, **small).labels == ("LABEL_0", "LABEL_1")
    assert snt.nets.ResNet(None, **small).labels == ()
    with pytest.raises(ValueError, match="2 labels, but num_classes=3"):
        snt.nets.ResNet(3, labels=["cat", "dog"], **small)
