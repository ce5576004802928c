"""Ports a published architecture by hand: a vision transformer, which then names a picture.

Usage: port_vit.py [PICTURE]. With no file, it looks at one of scikit-learn's photographs.
`ViT` is the architecture. `THEIR_NAMES` and `load` are all that it takes to load the weights.
"""

import json
import os
import re
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
from absl import app, flags, logging

import sestet as snt
from common import extras, hub

MODEL = flags.DEFINE_string("model", "google/vit-base-patch16-224", "A ViT's name or folder.")


class ViT(snt.AbstractModule):
    """Reads an image as a sequence of patches (Dosovitskiy et al., 2021)."""

    def __init__(self, config: dict, name: str = "vit") -> None:
        super().__init__(name=name)
        self._config = config

    def _build(self, images: tf.Tensor) -> tf.Tensor:
        """Maps `[batch, height, width, 3]` pixels from -1 to 1 to the logits of the classes."""
        size, patch = self._config["hidden_size"], self._config["patch_size"]
        x = snt.Conv2D(size, patch, stride=patch, padding=snt.VALID, name="patches")(images)
        x = snt.MergeDims(1, 2)(x)
        first = self.add_variable("cls_token", [1, 1, size], role="embedding")
        x = tf.concat([tf.tile(first, [tf.shape(x)[0], 1, 1]), x], 1)
        x += self.add_variable("position_embeddings", [1, *x.shape[1:]], role="embedding")
        for i in range(self._config["num_hidden_layers"]):
            x = snt.Module(self._block, name=f"block_{i}")(x)
        x = self._norm("layernorm")(x[:, 0])
        return snt.Linear(len(self._config["id2label"]), name="classifier")(x)

    def _block(self, x: tf.Tensor) -> tf.Tensor:
        size, heads = self._config["hidden_size"], self._config["num_attention_heads"]
        attention = snt.MultiHeadAttention(heads, size // heads, name="attention")
        up = snt.Linear(self._config["intermediate_size"], name="up")
        down = snt.Linear(size, name="down")
        x += attention(self._norm("layernorm_before")(x))
        return x + down(tf.nn.gelu(up(self._norm("layernorm_after")(x))))

    def _norm(self, name: str) -> snt.LayerNorm:
        return snt.LayerNorm(-1, eps=self._config["layer_norm_eps"], name=name)


THEIR_NAMES = {
    r"^patches": "embeddings.patch_embeddings.projection",
    r"^(cls_token|position_embeddings)": r"embeddings.\1",
    r"^block_": "encoder.layer.",
    r"/(query|key|value)/": r"/attention.\1/",
    r"/(output|down)/": "/output.dense/",
    r"/up/": "/intermediate.dense/",
}


def load(model: ViT, file: Path) -> None:
    """Sets the variables from PyTorch's file. `layout` turns the kernels and spells the leaves."""

    def renamed(path: str) -> str:
        for ours, theirs in THEIR_NAMES.items():
            path = re.sub(ours, theirs, path)
        return path

    snt.load_weights(model, file, renamed, layout="torch")


def read_picture(path: str | None, side: int) -> np.ndarray:
    """A square of `side` pixels, each from -1 to 1."""
    pillow, upright = extras.require("PIL.Image"), extras.require("PIL.ImageOps").exif_transpose
    try:
        if path is None:
            picture = pillow.fromarray(
                extras.require("sklearn.datasets").load_sample_image("china.jpg")
            )
        else:
            picture = upright(pillow.open(Path(path).expanduser()))
        picture = picture.convert("RGB").resize((side, side), pillow.Resampling.BILINEAR)
    except OSError as error:
        sys.exit(f"error: {error}")
    return np.asarray(picture, np.float32) / 127.5 - 1


def main(argv: list[str]) -> None:
    """Prints the five likeliest classes."""
    if len(argv) > 2:
        raise app.UsageError(f"unexpected argument {argv[2]!r}; pass one picture")
    logging.set_verbosity(logging.WARNING)
    config = json.loads(hub.file(MODEL.value, "config.json").read_bytes())
    if (config.get("model_type"), config.get("hidden_act")) != ("vit", "gelu"):
        sys.exit(f"error: {MODEL.value} is not a ViT with GELU, which is all that this ports.")
    images = read_picture(argv[1] if argv[1:] else None, config["image_size"])[None]
    model = ViT(config)
    snt.build(model, images)
    load(model, hub.file(MODEL.value, "model.safetensors"))
    probabilities = tf.nn.softmax(model(images))[0].numpy()
    for index in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[index]:6.1%}  {config['id2label'][str(index)]}")


if __name__ == "__main__":
    app.run(main)
