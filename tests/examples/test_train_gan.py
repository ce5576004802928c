import re

import matplotlib.image


def test_learns_the_look_of_the_digits_and_draws_them(run_example, tmp_path):
    result = run_example("train_gan", "--steps=200", "--batch_size=32", "--output=out")
    assert "200/200" in result.err
    # An untrained generator is off by 0.5.
    assert float(re.search(r"pixel's mean: (\S+)", result.out)[1]) < 0.25
    picture = matplotlib.image.imread(tmp_path / "out" / "samples.png")
    generated = picture[:, picture.shape[1] // 2 :, 0]
    assert 0.05 < (generated < 0.5).mean() < 0.4
