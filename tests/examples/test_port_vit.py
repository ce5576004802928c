import re

import numpy as np
from PIL import Image

from tests.published.support import RECORDED, answers


def test_it_names_a_picture_as_transformers_does(run_example):
    recorded = answers("vit")
    Image.fromarray(np.uint8(np.rint((recorded["images"][0] + 1) * 127.5))).save("picture.png")
    printed = run_example("port_vit", "picture.png", f"--model={RECORDED / 'vit'}").out
    shares, labels = np.array(re.findall(r"(\S+)%  LABEL_(\d)", printed), float).T
    odds = np.exp(recorded["outputs"][0])
    assert labels.tolist() == np.argsort(-odds)[:5].tolist()
    np.testing.assert_allclose(shares, 100 * np.sort(odds)[:0:-1] / odds.sum(), atol=0.06)
