"""The IDX reader, the import of extras, and tokenizers."""

import json

import numpy as np
import pytest

from common import extras, hub, idx
from tests.published.support import add_tokenizer

TRAIN_IMAGES, TEST_IMAGES = "train-images-idx3-ubyte.gz", "t10k-images-idx3-ubyte"


def error_from(folder):
    with pytest.raises(idx.DataError) as caught:
        idx.read_dataset(folder)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_reads_the_format(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(bytes.fromhex("00000802 00000002 00000003 010203 0405ff"))
    assert idx.read_array(path, rank=2).tolist() == [[1, 2, 3], [4, 5, 255]]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (TRAIN_IMAGES, TRAIN_IMAGES),
        (TRAIN_IMAGES, "train-images-idx3-ubyte"),
        (TEST_IMAGES, "t10k-images-idx3-ubyte.gz"),
        (TEST_IMAGES, "t10k-images.idx3-ubyte"),
    ],
)
def test_reads_a_data_set_however_it_is_named_and_packed(stripes, old, new):
    (stripes / old).rename(stripes / new)
    for (images, labels), count in zip(idx.read_dataset(stripes), [60, 20], strict=True):
        assert images.shape == (count, 5, 7)
        np.testing.assert_array_equal(labels, np.arange(count) % 3)
        np.testing.assert_array_equal(images.min(axis=2).argmax(axis=1), labels)


@pytest.mark.parametrize("name", [TRAIN_IMAGES, TEST_IMAGES])
@pytest.mark.parametrize("kept", [0, 2, 10, 100, -1])
def test_a_cut_off_file(stripes, name, kept):
    path = stripes / name
    path.write_bytes(path.read_bytes()[:kept])
    assert f"{path} is cut off" in error_from(stripes)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (TEST_IMAGES, lambda content: content + b"\0", "is too long"),
        (TEST_IMAGES, lambda content: b"<html>Not found</html>", "is not an IDX file"),
        (TEST_IMAGES, lambda content: content[:4] + b"\xff" * 12, "is cut off"),
        (TRAIN_IMAGES, lambda content: content[:-8] + bytes(8), "is damaged"),
        (TRAIN_IMAGES, lambda content: content[:10] + b"\xff" * 50, "is damaged"),
    ],
)
def test_a_damaged_file(stripes, name, damage, message):
    path = stripes / name
    path.write_bytes(damage(path.read_bytes()))
    assert f"{path} {message}" in error_from(stripes)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((19, 5, 7), "has 19 images"),
        ((20, 7, 5), "training images of (5, 7)"),
        ((20,), "with 3 dimension"),
        ((0, 5, 7), "holds no values"),
    ],
)
def test_files_that_do_not_fit_together(stripes, write_idx, shape, message):
    write_idx(stripes / TEST_IMAGES, np.zeros(shape))
    assert message in error_from(stripes)


def test_a_missing_file_or_folder(stripes):
    assert "is not a folder" in error_from(stripes / "absent")
    assert "is not a folder" in error_from(stripes / TEST_IMAGES)
    (stripes / TEST_IMAGES).unlink()
    assert f"has no file {TEST_IMAGES}" in error_from(stripes)


def test_a_missing_extra_gives_the_install_command():
    with pytest.raises(SystemExit, match=r'needs absent_package\..*pip install "\.\[examples\]"'):
        extras.require("absent_package.part")


def test_a_tokenizer_ignores_the_padding_and_truncation_in_its_file(tmp_path):
    file = add_tokenizer(tmp_path) / "tokenizer.json"
    padding = {"strategy": {"Fixed": 9}, "pad_id": 0, "pad_type_id": 0, "pad_token": "?"}
    truncation = {"max_length": 2, "strategy": "LongestFirst", "stride": 0}
    right = {"direction": "Right"}
    settings = {"padding": padding | right, "truncation": truncation | right}
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    assert hub.tokenizer(str(tmp_path)).encode("abcd").ids == [5, 6, 7, 8]
    assert hub.tokenizer(str(tmp_path), 3).encode("abcd").ids == [5, 6, 7]
