"""Reading the settings of rotary positions, with the ways to stretch them to longer texts."""

import math

import numpy as np

from ....layers.multi_head.rotary import geometric
from ..model_type import Arguments
from ..settings import Settings

_KINDS = {each: each for each in ("default", "linear", "llama3", "yarn")}
_TRAINED = "original_max_position_embeddings"


def rotary_arguments(config: Settings, key_size: int, default_length: int) -> Arguments:
    """`rotary` and `attention_scale` for a `Llama`."""
    rope, base = _section_and_base(config)
    length = config.count("max_position_embeddings", default_length)
    trained = config.count(_TRAINED, rope.count(_TRAINED, length))
    for each in config, rope:
        each.require(partial_rotary_factor=1)
    key = "type" if rope.get("type") and not rope.get("rope_type") else "rope_type"
    kind = rope.choice(key, "default", _KINDS)
    frequencies, scale = geometric(base, key_size), None
    if kind == "linear":
        frequencies /= rope.positive("factor")
    elif kind == "llama3":
        frequencies *= _llama3(rope, frequencies * trained / math.tau)
    elif kind == "yarn":
        if base <= 1:
            (rope if "rope_theta" in rope else config).reject("rope_theta", "above 1 for yarn")
        factor = rope.positive("factor", length / trained)
        frequencies *= 1 + (1 / factor - 1) * _yarn_shares(rope, base, key_size, trained)
        scale = _yarn_amplitude(rope, factor) ** 2 / math.sqrt(key_size)
    for name in rope.unread():
        rope.refuse(name, f"the settings of the type {kind}")
    return {"rotary": base if kind == "default" else frequencies.tolist(), "attention_scale": scale}


def _section_and_base(config: Settings) -> tuple[Settings, float]:
    """Release 5 of transformers renamed `rope_scaling`, and moved `rope_theta` into it."""
    older, newer = config.section("rope_scaling"), config.section("rope_parameters")
    rope = older if older.unread() else newer
    base = rope.positive("rope_theta", config.positive("rope_theta", 10_000))
    if newer.positive("rope_theta", base) != base:
        raise ValueError(
            f"{config.source} has rope_scaling, with a rope_theta of {base}, and rope_parameters "
            f"with {newer.get('rope_theta')}. Give both the same, or pass ignore=['rope_scaling'] "
            "or ignore=['rope_parameters']."
        )
    return rope, base


def _llama3(rope: Settings, turns: np.ndarray) -> np.ndarray:
    """The factor of each frequency. Slow waves are stretched fully, and fast ones not at all."""
    bounds = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    if bounds[0] > bounds[1]:
        rope.reject("high_freq_factor", f"at least low_freq_factor, which is {bounds[0]}")
    return np.interp(turns, bounds, [1 / rope.positive("factor"), 1])


def _yarn_shares(rope: Settings, base: float, key_size: int, trained: int) -> np.ndarray:
    """How much of the stretch each wave gets in YaRN (Peng et al., 2023), from 0 to 1.

    The share rises from the wave that turns `beta_fast` times within the trained length to the one
    that turns `beta_slow` times.
    """
    # Published files have these for other programs. transformers does not read them.
    rope.get("finetuned"), rope.get("attn_factor")
    turns = [
        rope.positive(name, usual) if rope.get(name) else usual
        for name, usual in [("beta_fast", 32), ("beta_slow", 1)]
    ]
    first, last = (key_size / 2 * math.log(trained / math.tau / x, base) for x in turns)
    if rope.flag("truncate", "truncate" not in rope):  # Null counts as false.
        first, last = math.floor(first), math.ceil(last)
    first, last = max(float(first), 0), min(float(last), key_size - 1)
    return np.clip((np.arange(0, key_size, 2) / 2 - first) / (last - first or 0.001), 0, 1)


def _yarn_amplitude(rope: Settings, factor: float) -> float:
    """What YaRN multiplies both the queries and the keys by."""
    growth = 0.1 * math.log(max(factor, 1))
    above, below = rope.number("mscale", 0), rope.number("mscale_all_dim", 0)
    usual = (1 + growth * above) / (1 + growth * below) if above and below else 1 + growth
    amplitude = rope.number("attention_factor", 0) if "attention_factor" in rope.unread() else usual
    if not amplitude < 1e18:
        name = "mscale" if rope.get("attention_factor") is None else "attention_factor"
        rope.reject(name, "small enough for scores in float32")
    return amplitude
