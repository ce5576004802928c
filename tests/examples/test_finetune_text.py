import re

import numpy as np
import pytest
from absl import flags
from safetensors.numpy import load_file

from tests.published.support import add_tokenizer, copy

OPTIONS = "--model=model --length=8 --learning_rate=0.03 --save_every=10 --sample_length=5"


@pytest.fixture
def tune(run_example, tmp_path):
    add_tokenizer(copy("gpt2_without_prefix", tmp_path / "model"))
    (tmp_path / "text.txt").write_bytes(("the cat sat.\r\n" * 30).encode("utf-8-sig"))
    known_flags = set(flags.FLAGS)

    def run(*options):
        flags.FLAGS.remove_flag_values(set(flags.FLAGS) - known_flags)
        return run_example("finetune_text", "text.txt", *OPTIONS.split(), *options)

    return run


def test_it_lowers_the_held_out_loss_and_a_resumed_run_ends_the_same(tune, tmp_path):
    whole = tune("--steps=20", "--output=whole", "--prompt=the")
    before, after = map(float, re.search(r"(\S+) before, (\S+) after", whole.out).groups())
    assert after < before - 0.2
    assert "20/20" in whole.err
    assert re.search(r"writes:\n\nthe.{5}\n$", whole.out, re.DOTALL)
    assert (tmp_path / "whole/loss.png").read_bytes().startswith(b"\x89PNG")

    tune("--steps=10", "--output=parts")
    assert "Going on after step 10." in tune("--steps=20", "--output=parts").out
    whole, parts = (load_file(f"{x}/adapter/adapter_model.safetensors") for x in ("whole", "parts"))
    for key in whole:
        np.testing.assert_allclose(parts[key], whole[key], atol=1e-6)
    with pytest.raises(SystemExit, match="another rank"):
        tune("--output=parts", "--rank=2")


def test_mistakes_get_one_line(tune, tmp_path):
    with pytest.raises(SystemExit, match="reads at most 24 tokens"):
        tune("--length=25")
    with pytest.raises(SystemExit, match=r"has no tokenizer\.json"):
        tune("--model=.")
    (tmp_path / "text.txt").write_text("short")
    with pytest.raises(SystemExit, match="has 5 tokens"):
        tune()
