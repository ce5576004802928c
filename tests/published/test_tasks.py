"""The heads of every type, against the answers that transformers gave."""

import pytest

from tests.published.support import assert_does_task, load_task, recorded_tasks, task_outputs


@pytest.mark.parametrize("name", recorded_tasks())
def test_every_type_and_task_gives_the_answers_of_transformers(name):
    model = load_task(name)
    assert_does_task(task_outputs(model, name), name)
    names = {"question-answering": ("start", "end"), "masked-lm": (), "default": ()}
    assert model.labels == names.get(name.partition("/")[2], ("no", "maybe", "yes"))
