import models
import pytest
import tensorflow as tf
from recorded import assert_agrees

from sestet.__main__ import main

MODELS = [models.cells, models.cell_held_by_a_core, models.distributions]


@pytest.mark.parametrize("model", MODELS + models.MODELS_OF_THE_EXTRA)
def test_agrees_with_the_old_stack(model):
    assert_agrees(model)


def test_every_path_leads_to_the_same_layers():
    import tensorflow.compat.v1 as v1
    from tensorflow.compat.v1.layers import dense
    from tensorflow.keras.layers import Dense
    from tensorflow.nn.rnn_cell import LSTMStateTuple

    assert dense is v1.layers.dense is tf.layers.dense
    assert Dense is tf.keras.layers.Dense
    assert LSTMStateTuple is tf.contrib.rnn.LSTMStateTuple


def test_what_the_extra_lacks_is_gone():
    with pytest.raises(AttributeError, match=r"layers\.real_valued_column is gone.*feature_column"):
        _ = tf.contrib.layers.real_valued_column


def test_check_finds_nothing_in_a_program_that_runs(capsys):
    assert main(["check", models.__file__]) == 0, capsys.readouterr().out
