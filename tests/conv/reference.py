"""Convolutions in NumPy, on channels-last arrays, written for clarity."""

import numpy as np


def margins(kinds, sizes, spans, strides, mode):
    """Zero SAME padding on every axis is the least that the stride needs; others ignore it."""
    result = []
    for kind, size, span, stride in zip(kinds, sizes, spans, strides, strict=True):
        total = 0 if kind == "VALID" else 2 * (span - 1) if kind == "FULL" else span - 1
        if set(kinds) == {"SAME"} and mode == "CONSTANT":
            total = max((-(-size // stride) - 1) * stride + span - size, 0)
        before = {"CAUSAL": total, "REVERSE_CAUSAL": 0}.get(kind, total // 2)
        result.append((before, total - before))
    return result


def convolve(x, w, strides, rates, kinds, mode="CONSTANT"):
    spans = [(k - 1) * r + 1 for k, r in zip(w.shape[:-2], rates, strict=True)]
    pads = margins(kinds, x.shape[1:-1], spans, strides, mode)
    x = np.pad(x, [(0, 0), *pads, (0, 0)], mode.lower())
    sizes = [(n - s) // t + 1 for n, s, t in zip(x.shape[1:-1], spans, strides, strict=True)]
    y = np.zeros((len(x), *sizes, w.shape[-1]))
    for position in np.ndindex(*sizes):
        window = zip(position, strides, spans, rates, strict=True)
        patch = x[(slice(None), *(slice(p * t, p * t + s, r) for p, t, s, r in window))]
        y[(slice(None), *position)] = np.tensordot(patch, w, w.ndim - 1)
    return y


def dense_filter(depthwise):
    """The ordinary filter that does what a `[*kernel, channels, multiplier]` one does."""
    *kernel, channels, multiplier = depthwise.shape
    w = np.einsum("...cm,cd->...cdm", depthwise, np.eye(channels))
    return w.reshape(*kernel, channels, channels * multiplier)
