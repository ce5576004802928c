import runpy

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import sestet as snt
from sestet.nets.published.registry import MODEL_TYPES
from tests.processes import ROOT
from tests.published.support import RECORDED, answers

TINY = f"--model={RECORDED / 'dinov2'}"


@pytest.fixture(autouse=True)
def unchanged_registry():
    yield
    MODEL_TYPES.pop("dinov2", None)


@pytest.mark.parametrize(
    ("name", "task"), [("dinov2", None), ("dinov2_classifier", "classification")]
)
def test_the_type_has_the_answers_and_files_of_transformers(run_example, name, task, tmp_path):
    snt.nets.register_model_type(runpy.run_path(str(ROOT / "examples/port_dinov2.py"))["TYPE"])
    recorded = answers(name)  # Their patches are 5 by 4, and the table's are 5 by 5.
    model = snt.nets.from_pretrained(RECORDED / name, task=task)
    np.testing.assert_allclose(model(recorded["images"]), recorded["outputs"], atol=5e-5)
    snt.nets.save_pretrained(model, tmp_path)
    ours, theirs = (load_file(x / "model.safetensors") for x in (tmp_path, RECORDED / name))
    np.testing.assert_equal(ours, theirs)


def test_it_paints_each_patch_below_its_picture(run_example):
    pixels = np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)
    Image.fromarray(pixels).save("noise.png")
    Image.new("L", (50, 20), 99).save("grey.png")
    run_example("port_dinov2", "noise.png", "grey.png", "noise.png", TINY, "--patches=3")
    pictures, painted = (np.hsplit(x, 3) for x in np.vsplit(np.array(Image.open("dinov2.png")), 2))
    np.testing.assert_array_equal(pictures, [pixels, np.full_like(pixels, 99), pixels])
    np.testing.assert_array_equal(painted[0], painted[2])
    np.testing.assert_array_equal(painted[0], painted[0][::4, ::4].repeat(4, 0).repeat(4, 1))
    assert np.any(painted[0] != painted[1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([TINY, "absent.png"], "absent.png"),
        ([TINY, "--output=picture.unknown"], "unknown file extension"),
        ([f"--model={RECORDED / 'vit'}"], "is a ViT, not a DINOv2"),
    ],
)
def test_bad_arguments(run_example, arguments, message):
    with pytest.raises(SystemExit, match=f"error: .*{message}"):
        run_example("port_dinov2", *arguments)
