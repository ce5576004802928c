"""The type `resnet`."""

import numpy as np

from ...architectures import ResNet
from ..model_type import Arguments, Head, ModelType, Shapes, within
from ..repository import Json
from ..settings import Settings

_CONV_NORM = {"conv": "convolution", "norm": "normalization"}
_BLOCK = {
    **within("layer_{}", "layer.{}", _CONV_NORM),
    **within("shortcut", "shortcut", _CONV_NORM),
}
_LAYERS = {
    **within("stem", "embedder.embedder", _CONV_NORM),
    **within("stage_{}_block_{}", "encoder.stages.{}.layers.{}", _BLOCK),
}


def _arguments(config: Settings, task: str | None, labels: tuple[str, ...]) -> Arguments:
    config.require(hidden_act="relu")
    depths = config.stage_depths("depths", [3, 4, 6, 3])
    channels = config.counts("hidden_sizes", [256, 512, 1024, 2048])
    if len(channels) != len(depths):
        config.reject("hidden_sizes", f"a width for each of the {len(depths)} stages in depths")
    return {
        "num_classes": len(labels) or None,
        "labels": labels,
        "depths": depths,
        "channels": channels,
        "stem_channels": config.count("embedding_size", 64),
        "bottleneck": config.choice(
            "layer_type", "bottleneck", {"basic": False, "bottleneck": True}
        ),
        "stride_in_first_stage": config.flag("downsample_in_first_stage", False),
        "stride_first": config.flag("downsample_in_bottleneck", False),
    }


def _config(given: Arguments, shapes: Shapes) -> dict[str, Json]:
    return {
        "num_channels": shapes["stem/conv/w"][2],
        "depths": list(given["depths"]),
        "hidden_sizes": list(given["channels"]),
        "embedding_size": given["stem_channels"],
        "layer_type": "bottleneck" if given["bottleneck"] else "basic",
        "downsample_in_first_stage": given["stride_in_first_stage"],
        "downsample_in_bottleneck": given["stride_first"],
    }


def _one_pixel(config: Settings) -> list[np.ndarray]:
    return [np.zeros([1, 1, 1, config.count("num_channels", 3, most=4096)], np.float32)]


_HEADS = {
    None: Head("ResNetModel"),
    "classification": Head("ResNetForImageClassification", "resnet.", {"head": "classifier.1"}),
    "embedding": Head("ResNetModel"),
}
TYPES = [
    ModelType(
        "resnet", ResNet, _arguments, _LAYERS, _HEADS, _one_pixel, "classification", config=_config
    )
]
