"""Adds a type of model that is not built in, DINOv2, and paints what it sees in pictures.

Usage: port_dinov2.py [PICTURE ...]. With no file, it looks at scikit-learn's two photographs.
Each patch gets a colour from its features, so parts of the same kind get the same colour, within a
picture and across pictures. The model learned those features without any labels.

`DINOv2` is the architecture. `TYPE` tells `from_pretrained`, `save_pretrained`, `from_peft` and
`save_peft` all that they need to know about it.
"""

import os
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
from absl import app, flags, logging

import sestet as snt
from common import extras

MODEL = flags.DEFINE_string("model", "facebook/dinov2-small", "A DINOv2's name or folder.")
PATCHES = flags.DEFINE_integer("patches", 32, "Patches along each side of a picture.", 2, 100)
OUTPUT = flags.DEFINE_string("output", "dinov2.png", "The picture to write.")

IMAGENET_MEAN, IMAGENET_STD = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


class DINOv2(snt.AbstractModule):
    """A vision transformer whose blocks scale what they add (Oquab et al., 2023)."""

    def __init__(
        self,
        size: int,
        num_layers: int,
        num_heads: int,
        mlp_ratio: int,
        patch_size: int,
        image_size: int,
        eps: float,
        num_labels: int = 0,
        custom_getter: object = None,
        name: str = "dinov2",
    ) -> None:
        super().__init__(custom_getter=custom_getter, name=name)
        self.size, self.num_layers, self.num_heads = size, num_layers, num_heads
        self.mlp_ratio, self.eps, self.num_labels = mlp_ratio, eps, num_labels
        self.patch_size, self.side = patch_size, image_size // patch_size

    def _build(self, images: tf.Tensor) -> tf.Tensor:
        """Maps images of any known size to logits, or to a class token and the patches' vectors."""
        patch, size = self.patch_size, self.size
        x = snt.Conv2D(size, patch, stride=patch, padding=snt.VALID, name="patches")(images)
        first = self.add_variable("class_token", [1, 1, size], role="bias")
        positions = self.add_variable("positions", [1, 1 + self.side**2, size], role="bias")
        grid = tf.reshape(positions[0, 1:], [self.side, self.side, size])
        down, across = (bicubic(self.side, new) for new in x.shape[1:3])
        x = snt.MergeDims(1, 2)(x + tf.einsum("yi,ijd,xj->yxd", down, grid, across))
        x = tf.concat([tf.tile(first + positions[:, :1], [tf.shape(x)[0], 1, 1]), x], 1)
        for i in range(self.num_layers):
            x = snt.Module(self._block, name=f"block_{i}")(x)
        x = snt.LayerNorm(-1, eps=self.eps, name="norm")(x)
        if not self.num_labels:
            return x
        features = tf.concat([x[:, 0], tf.reduce_mean(x[:, 1:], 1)], 1)
        return snt.Linear(self.num_labels, name="head")(features)

    def _block(self, x: tf.Tensor) -> tf.Tensor:
        y = snt.LayerNorm(-1, eps=self.eps, name="norm_1")(x)
        y = snt.MultiHeadAttention(self.num_heads, self.size // self.num_heads, name="attention")(y)
        x += Scale(name="scale_1")(y)
        y = snt.LayerNorm(-1, eps=self.eps, name="norm_2")(x)
        y = tf.nn.gelu(snt.Linear(self.mlp_ratio * self.size, name="up")(y))
        return x + Scale(name="scale_2")(snt.Linear(self.size, name="down")(y))


class Scale(snt.AbstractModule):
    """A learned factor for each feature."""

    def _build(self, x: tf.Tensor) -> tf.Tensor:
        return x * self.add_variable("factor", x.shape[-1:], initializer=1.0, role="scale")


def bicubic(old: int, new: int) -> np.ndarray:
    """The `[new, old]` matrix that resizes an axis as PyTorch does. `tf.image.resize` differs."""
    sources = np.arange(-2, old + 2)  # Those beyond the edge repeat it.
    distances = abs((np.arange(new)[:, None] + 0.5) * old / new - 0.5 - sources).clip(max=2)
    near, far = (
        np.polyval([1.25, -2.25, 0, 1], distances),
        np.polyval([-0.75, 3.75, -6, 3], distances),
    )
    return np.float32(np.where(distances < 1, near, far) @ np.eye(old)[sources.clip(0, old - 1)])


def arguments(config: snt.nets.Settings, task: str | None, labels: tuple[str, ...]) -> dict:
    """The constructor's arguments. `from_pretrained` refuses a setting that this does not read."""
    config.require(hidden_act="gelu", qkv_bias=True, use_swiglu_ffn=False, num_channels=3)
    config.require(hidden_dropout_prob=0, attention_probs_dropout_prob=0, drop_path_rate=0)
    for name in "layerscale_value", "use_mask_token", "apply_layernorm", "reshape_hidden_states":
        config.get(name)  # These only matter for pretraining, or for another class.
    return {
        "size": config.count("hidden_size", 768),
        "num_layers": config.num_layers("num_hidden_layers", 12),
        "num_heads": config.count("num_attention_heads", 12),
        "mlp_ratio": config.count("mlp_ratio", 4),
        "patch_size": config.count("patch_size", 14),
        "image_size": config.count("image_size", 224),
        "eps": config.positive("layer_norm_eps", 1e-6),
        "num_labels": len(labels),
    }


# transformers 5 renames the attention's layers as it loads them. Adapters have the second name.
ATTENTION = "encoder.layer.{}.attention."
UNUSED = ["embeddings.mask_token"]
TYPE = snt.nets.ModelType(
    "dinov2",
    DINOv2,
    arguments,
    layers={
        "patches": "embeddings.patch_embeddings.projection",
        "class_token": "embeddings.cls_token",
        "positions": "embeddings.position_embeddings",
        "block_{}/norm_{}": "encoder.layer.{}.norm{}",
        "block_{}/scale_{}/factor": "encoder.layer.{}.layer_scale{}.lambda1",
        "block_{}/attention/query": (ATTENTION + "attention.query", ATTENTION + "q_proj"),
        "block_{}/attention/key": (ATTENTION + "attention.key", ATTENTION + "k_proj"),
        "block_{}/attention/value": (ATTENTION + "attention.value", ATTENTION + "v_proj"),
        "block_{}/attention/output": (ATTENTION + "output.dense", ATTENTION + "o_proj"),
        "block_{}/up": "encoder.layer.{}.mlp.fc1",
        "block_{}/down": "encoder.layer.{}.mlp.fc2",
        "norm": "layernorm",
    },
    heads={
        None: snt.nets.Head("Dinov2Model", unused=UNUSED),
        "classification": snt.nets.Head(
            "Dinov2ForImageClassification", "dinov2.", {"head": "classifier"}, UNUSED
        ),
    },
    inputs=lambda config: [np.zeros([1, *[config.count("patch_size", 14, 256)] * 2, 3], "float32")],
)


def read_pictures(paths: list[str], side: int) -> np.ndarray:
    """The central square of each picture, as `[pictures, side, side, 3]` bytes."""
    pillow, operations = extras.require("PIL.Image"), extras.require("PIL.ImageOps")
    paths = paths or extras.require("sklearn.datasets").load_sample_images().filenames
    squares = []
    for path in paths:
        with pillow.open(Path(path).expanduser()) as picture:
            upright = operations.exif_transpose(picture).convert("RGB")
            squares.append(operations.fit(upright, (side, side)))
    return np.stack(squares)


def colours(features: np.ndarray) -> np.ndarray:
    """Bytes for red, green and blue, from the first three principal components of the last axis."""
    rows = features.reshape(-1, features.shape[-1])
    rows = rows - rows.mean(0)
    components = rows @ np.linalg.eigh(rows.T @ rows)[1][:, :-4:-1]
    shares = 0.5 + components / (4 * components.std(0) + 1e-6)
    return np.uint8(255 * shares.clip(0, 1)).reshape(*features.shape[:-1], 3)


def main(argv: list[str]) -> None:
    """Writes the pictures side by side, with the colours of their patches below."""
    logging.set_verbosity(logging.WARNING)
    snt.nets.register_model_type(TYPE)
    try:
        model = snt.nets.from_pretrained(MODEL.value)
        if not isinstance(model, DINOv2):
            sys.exit(f"error: {MODEL.value} is a {type(model).__name__}, not a DINOv2.")
        count, patch = PATCHES.value, model.patch_size
        pictures = read_pictures(argv[1:], count * patch)
        images = (np.float32(pictures) / 255 - IMAGENET_MEAN) / IMAGENET_STD
        features = np.stack([model(image[None])[0, 1:] for image in images])
        painted = colours(features).reshape(-1, count, count, 3).repeat(patch, 1).repeat(patch, 2)
        sheet = np.vstack([np.hstack(pictures), np.hstack(painted)])
        extras.require("PIL.Image").fromarray(sheet).save(Path(OUTPUT.value).expanduser())
    except (OSError, ValueError, snt.Error) as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {OUTPUT.value}.")


if __name__ == "__main__":
    app.run(main)
