"""Checking, ordering and naming the columns of a module."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..._core.pickling import Picklable
from . import _tf_columns, embeddings

_NOT_IN_SCOPE_NAMES = re.compile(r"[^A-Za-z0-9_.-]")


def scope_name(column_name: str) -> str:
    """The scope of a column's state and ops."""
    return _NOT_IN_SCOPE_NAMES.sub("_", column_name)


class Columns(Picklable, kind="feature columns"):
    """Checked columns in order of name, and how they asked for their variables.

    This class is not a sequence, because code that searches a module's attributes would then
    visit every word of every vocabulary.
    """

    def __init__(self, given: object, owner: str) -> None:
        if _is_column(given):
            given = [given]
        if isinstance(given, (Mapping, str)) or not isinstance(given, Iterable):
            raise TypeError(f"{owner}: feature_columns must be a list of columns, got {given!r}.")
        columns = list(given)
        if not columns:
            raise ValueError(f"{owner}: feature_columns is empty. Pass at least one column.")
        for column in columns:
            _check_is_dense(column, owner)
        columns.sort(key=lambda column: column.name)
        self.ordered = [embeddings.stand_in(column) for column in columns]
        _check_names(columns, self.ordered, owner)
        embeddings.check_sharing(columns, owner)
        self.requests: dict[tuple[str, str], dict[str, Any]] = {}


def _is_column(column: object) -> bool:
    return isinstance(column, _tf_columns.FeatureColumn) or embeddings.is_shared(column)


def _is_sequence(column: _tf_columns.FeatureColumn) -> bool:
    if isinstance(column, _tf_columns.SequenceCategoricalColumn):
        return True
    if hasattr(column, "categorical_column"):
        return _is_sequence(column.categorical_column)
    is_dense = isinstance(column, _tf_columns.DenseColumn)
    return isinstance(column, _tf_columns.SequenceDenseColumn) and not is_dense


def _check_is_dense(column: Any, owner: str) -> None:
    if not _is_column(column):
        raise TypeError(
            f"{owner}: {column!r} is not a feature column. Make one with tf.feature_column."
        )
    if _is_sequence(column):
        raise ValueError(
            f"{owner}: {column.name!r} is a sequence column, but the output has no time axis. Use "
            "the column without `sequence_`, and fold time into the batch."
        )
    if not isinstance(column, _tf_columns.DenseColumn) and not embeddings.is_shared(column):
        raise ValueError(
            f"{owner}: the categorical column {column.name!r} has no dense values. Wrap it in "
            "tf.feature_column.embedding_column or indicator_column."
        )


def _check_names(
    columns: list[_tf_columns.FeatureColumn], stand_ins: list[Any], owner: str
) -> None:
    """Refuses two columns with the same name scope, or two tables with the same variable scope."""
    tables: dict[Any, str] = {}
    for index, (column, stand_in) in enumerate(zip(columns, stand_ins, strict=True)):
        if embeddings.is_shared(column):
            tables[embeddings.table_identity(column)] = stand_in.table_name
        else:
            tables[index] = column.name
    for names in [column.name for column in columns], tables.values():
        taken: dict[str, str] = {}
        for name in names:
            scope = scope_name(name)
            if scope in taken:
                raise ValueError(
                    f"{owner}: duplicate column name: {taken[scope]!r} and {name!r} would both use "
                    f"the scope {scope!r}. Drop one, or give its feature another key."
                )
            taken[scope] = name
