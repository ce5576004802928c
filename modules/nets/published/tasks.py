"""Deciding which head a published model gets, and which of its layers are new."""

from typing import NamedTuple

from ..architectures import heads
from .model_type import Head
from .settings import Settings
from .stored_model import StoredModel


class Task(NamedTuple):
    """What `from_pretrained` builds.

    Attributes:
        labels: The names of the outputs.
        new_layers: The paths of the head's layers that start from random values.
    """

    name: str | None
    labels: tuple[str, ...] = ()
    new_layers: tuple[str, ...] = ()


def choose(stored: StoredModel, config: Settings, task: str | None, labels: heads.Labels) -> Task:
    """The task for the caller's arguments. `labels` is empty if the caller gave none."""
    model_type = stored.model_type
    if task is None:
        if model_type.default_task and (
            labels or _has_head(stored, config, model_type.default_task)
        ):
            task = model_type.default_task
        elif not labels:
            _refuse_other_meaning(stored, config)
    if task not in heads.TASKS_WITH_LABELS:
        return Task(task, heads.label_names(task, labels, "from_pretrained"))

    head = model_type.heads[task]
    output = stored.output_of(head) if _has_head(stored, config, task) else None
    count = output.shape[0] if output and output.shape else 0
    own = heads.label_names(task, _names_in(config, count), stored.source) if count else ()
    lacking = [path for path in head.layers if stored.of_layer(head, path) is None]
    if not labels:
        if lacking or not own:
            raise ValueError(
                f"{stored.source} has no head for task={task!r}{_its_own(stored, config)}. To "
                "train a new head, pass num_labels."
            )
        return Task(task, own)
    wanted = heads.label_names(task, labels, "from_pretrained")
    if len(wanted) != len(own):
        return Task(task, wanted, (*lacking, [*head.layers][-1]))
    return Task(task, own if isinstance(labels, int) else wanted, tuple(lacking))


def _its_own(stored: StoredModel, config: Settings) -> str:
    tasks = [task for task in _declared(stored, config) if task]
    return f", but was saved for task={tasks[0]!r}" if tasks else ""


def advice(stored: StoredModel, config: Settings, task: str | None) -> str:
    """What to try if the file lacks a tensor that `task` needs."""
    declared = _declared(stored, config)
    others = [each for each in declared if each and task not in declared]
    return f" The file is for another task: pass task={others[0]!r}." if others else ""


def _declared(stored: StoredModel, config: Settings) -> list[str | None]:
    """The tasks of the class that wrote the file."""
    classes = config.get("architectures")
    classes = classes if isinstance(classes, list) else []
    return [task for task, head in stored.model_type.heads.items() if head.architecture in classes]


def _has_head(stored: StoredModel, config: Settings, task: str) -> bool:
    """The heads of two tasks may have the same names, so the config has the last word."""
    declared = [x for x in _declared(stored, config) if x in heads.TASKS_WITH_LABELS]
    has_output = stored.output_of(stored.model_type.heads[task]) is not None
    return has_output and (task in declared or not declared)


def _refuse_other_meaning(stored: StoredModel, config: Settings) -> None:
    """A language model that was trained with another head no longer predicts tokens."""
    by_task = stored.model_type.heads
    usual: Head = by_task[None]
    if not usual.layers or stored.output_of(usual):
        return
    for task in heads.TASKS_WITH_LABELS:
        if task in by_task and _has_head(stored, config, task):
            raise ValueError(
                f"{stored.source} is no language model: it has the head of a "
                f"{by_task[task].architecture}. Pass task={task!r}."
            )


def _names_in(config: Settings, count: int) -> heads.Labels:
    """`id2label` as a list, or only `count` if it does not name just that many outputs."""
    names = config.get("id2label")
    ids = list(map(str, range(count)))
    return [names[i] for i in ids] if isinstance(names, dict) and set(names) == set(ids) else count
