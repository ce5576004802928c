"""Writes the files beside it. Run it where PyTorch and safetensors are installed.

Each `.safetensors` file is the state of a layer with random weights. `answers.npz` has each one's
input and output, with channels last. Channel counts and kernel sizes are equal where they can be,
so that a wrong order of axes gives no error about shapes.
"""

from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn

HERE = Path(__file__).parent


def cases():
    rows, line, image = torch.randn(2, 3), torch.randn(2, 3, 7), torch.randn(2, 3, 5, 6)
    return {
        "linear": (nn.Linear(3, 3), rows),
        "conv1d": (nn.Conv1d(3, 3, 3), line),
        "conv2d": (nn.Conv2d(3, 3, 3), image),
        "conv2d_uneven": (nn.Conv2d(3, 4, (2, 5)), image),
        "conv2d_groups": (nn.Conv2d(4, 4, 2, groups=2), torch.randn(2, 4, 4, 4)),
        "conv3d": (nn.Conv3d(2, 2, 2), torch.randn(1, 2, 3, 3, 3)),
        "depthwise": (nn.Conv2d(3, 6, 3, groups=3), image),
        "conv_transpose1d": (nn.ConvTranspose1d(3, 2, 3), line),
        "conv_transpose2d": (nn.ConvTranspose2d(3, 3, 3), image),
        "conv_transpose2d_uneven": (nn.ConvTranspose2d(3, 2, (3, 4), stride=2), image),
        "embedding": (nn.Embedding(3, 3), torch.tensor([2, 0, 1, 2])),
        "layer_norm": (nn.LayerNorm(3), rows),
        "batch_norm2d": (nn.BatchNorm2d(3), image),
        "sequential": (nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)), rows),
    }


@torch.no_grad()
def main():
    torch.manual_seed(0)
    answers = {}
    for name, (layer, inputs) in cases().items():
        for key, value in layer.eval().state_dict().items():
            if value.is_floating_point():
                value.uniform_(0.5 if key == "running_var" else -1, 1)
        safetensors.torch.save_model(layer, HERE / f"{name}.safetensors", {"format": "pt"})
        for side, value in {"input": inputs, "output": layer(inputs)}.items():
            answers[f"{name}/{side}"] = (value.movedim(1, -1) if value.ndim > 2 else value).numpy()
    np.savez_compressed(HERE / "answers.npz", **answers)
    state = {"weight": torch.zeros(1, 1)}
    torch.save(state, HERE / "zipped.pt")
    torch.save(state, HERE / "legacy.pt", _use_new_zipfile_serialization=False)


if __name__ == "__main__":
    main()
