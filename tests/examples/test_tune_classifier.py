import re

import numpy as np
import pytest
from absl import flags

import sestet as snt
from common import hub
from tests.published.support import add_tokenizer, copy

OPTIONS = "--model=model --output=tuned --learning_rate=0.03 --batch_size=8 --rank=2"


def words(letters, count):
    """Different texts of those letters. Some are longer than the model can read."""
    generator = np.random.default_rng(0)
    return ["".join(generator.choice(list(letters), 8 + index)) for index in range(count)]


@pytest.fixture
def tune(run_example, tmp_path):
    add_tokenizer(copy("bert", tmp_path / "model"))
    known_flags = set(flags.FLAGS)

    def run(rows, *options):
        lines = ["Label;Text", *(f"{label};{text}" for text, label in rows)]
        (tmp_path / "data.csv").write_text("\r\n".join(lines), "utf-16")
        flags.FLAGS.remove_flag_values(set(flags.FLAGS) - known_flags)
        return run_example("tune_classifier", "data.csv", *OPTIONS.split(), *options)

    return run


def test_it_learns_rows_that_are_sorted_by_label_and_publishes_the_result(tune):
    rows = [(text, "late") for text in words("xy", 30)] + [(x, "early") for x in words("ab", 20)]
    printed = tune([*rows, ("m", "rare")], "--epochs=8")
    assert "41 rows to train on, 10 held out, 3 labels." in printed.out
    assert re.search(r"accuracy: 100.0% \(10 of 10\).* label: 60.0%", printed.out)
    assert "only trained on: 'rare'" in printed.err
    assert "48/48" in printed.err

    model = snt.nets.from_pretrained("tuned", task="classification")
    ids = [hub.tokenizer("tuned").encode(text).ids for text in ("abbaabab", "xyyxxyxy")]
    assert [model.labels[i] for i in np.argmax(model(np.array(ids)), -1)] == ["early", "late"]


def test_mistakes_get_one_line(tune):
    rows = [(text, str(index % 2)) for index, text in enumerate(words("ab", 10))]
    with pytest.raises(SystemExit, match=r"two labels or more, but the file has \['0'\]"):
        tune(rows[::2])
    with pytest.raises(SystemExit, match=r"10 rows are too few for 10 labels.*--label_column"):
        tune(rows, "--text_column=label", "--label_column=text")
    with pytest.raises(SystemExit, match=r"has no tokenizer\.json"):
        tune(rows, "--model=.")
    with pytest.raises(SystemExit, match=r"error: .*data\.csv"):
        tune(rows, "--output=data.csv")
