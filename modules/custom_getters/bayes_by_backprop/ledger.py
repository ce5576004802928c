"""Which Bayesian weights there are, and their total cost.

A graph keeps the tensors of each weight's first use. Eagerly and in a traced function, tensors
would be tied to one gradient tape and to old values, so the ledger keeps only the request and the
seed of its noise, and builds the cost when it is asked for. Nothing here keeps a module or a graph
alive: each owns its entries.
"""

import dataclasses
import gc
import threading
import weakref
from typing import Any, NamedTuple

import tensorflow as tf

from ..._core import context, hints, meshes, replicas, seeds
from ..._core.dtensors import Mesh
from ..._core.private_tf import tf_functions, tf_graphs
from ..._core.store import ModuleRecord
from ..._getters.lazy import LazyWeight
from .weight import VariableMetadata, Weight


@dataclasses.dataclass(eq=False)
class Account:
    """A weight outside graph mode, and the noise of its latest use."""

    weight: Weight
    variables: list[tf.Variable] = dataclasses.field(default_factory=list)
    eager_seed: tf.Tensor | None = None
    settled: bool = False  # The cost was taken since the latest eager use, which ends a step.
    traced: bool = False
    run: object = None  # The run of `snt.transform` that the weight belongs to, if any.
    mesh: Mesh | None = None

    def charge(
        self,
        weight: Weight,
        variables: dict[str, hints.Weight],
        fresh: bool,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        """Records a use and returns its seed. Unless `fresh`, all uses in a step share one seed."""
        self.weight, self.run = weight, context.current().rules.policy.virtual_run
        parts = (x.parts() if isinstance(x, LazyWeight) else x for x in variables.values())
        self.variables = [x for x in tf.nest.flatten(list(parts)) if isinstance(x, tf.Variable)]
        if tf.executing_eagerly():
            if fresh or self.settled or self.eager_seed is None:
                self.eager_seed, self.settled = _or_new(seed), False
            return self.eager_seed
        self.traced = True
        by_replica = _notes(tf_graphs.default_graph()).setdefault(self, {})
        if fresh or _replica() not in by_replica:
            by_replica[_replica()] = _or_new(seed)
        return by_replica[_replica()]

    def settle(self) -> VariableMetadata:
        """The weight's metadata, from its current variables and its latest noise if available."""
        if tf.executing_eagerly():
            # Calls of a traced function do not update the seed, so do not reuse a settled one:
            # the cost of every call would come from the same sample.
            seed = None if self.settled and self.traced else self.eager_seed
            self.settled = True
        else:
            graphs = tf_graphs.default_graph(), tf_graphs.graphs_of_function()[0]
            by_replica = _notes(graphs[0]).get(self) or _notes(graphs[1]).get(self, {})
            seed = by_replica.get(_replica())
        with meshes.entered(self.mesh):
            return self.weight.shared().metadata(seed if self.mesh is None else _or_new(seed))


class _Accounts:
    """The accounts of all modules that exist."""

    def __init__(self) -> None:
        self._open: weakref.WeakValueDictionary[Any, Account] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()
        self._grew = False

    def of(self, weight: Weight, record: ModuleRecord) -> Account:
        """The account of a weight that the module of `record` is reading."""
        key = id(record.store), weight.name
        with self._lock:
            account = self._open.get(key)
            if account is None:
                account = self._open[key] = Account(weight)
                self._grew = True
        record.notes[Account, weight.name] = account
        return account

    def all(self) -> list[Account]:
        """The accounts, oldest first."""
        with self._lock:
            grew, self._grew = self._grew, False
            stores = {store for (store, _), each in self._open.items() if not each.run}
            several_models = grew and len(stores) > 1
        if several_models:
            gc.collect()  # A replaced model keeps its accounts until it is garbage collected.
        with self._lock:
            return list(self._open.values())


accounts = _Accounts()


def keeping_graph() -> tf.Graph | None:
    """The graph that keeps the weights' first uses. None under a transform, whose runs differ."""
    return None if context.current().rules.policy.virtual_run else tf_graphs.outermost_graph()


class _Entry(NamedTuple):
    """What a graph keeps of a weight, for one replica."""

    metadata: VariableMetadata
    seed: tf.Tensor | None
    is_used: bool  # Whether the outputs of a call depend on this sample.


def first_use(weight: Weight, graph: tf.Graph, fresh: bool, seed: tf.Tensor | None) -> tf.Tensor:
    """A weight's value in graph mode, where its first use is the one that is charged."""
    by_replica = _notes(graph).get(weight.name, {})
    first = by_replica.get(_replica())
    if first is None or not first.is_used:
        first = _Entry(weight.metadata(seed), seed, is_used=True)
        _notes(graph)[weight.name] = {**by_replica, _replica(): first}
    elif fresh:
        return weight.estimate(weight.posterior()[0], seed)
    if first.seed is not None and context.current().rules.policy.is_rerun:
        return weight.estimate(weight.posterior()[0], first.seed)
    return first.metadata.posterior_estimate


def reserve(weight: Weight, graph: tf.Graph) -> None:
    """Makes a weight's variables, and charges it for a sample of its own until its first use."""
    if weight.name not in _notes(graph):
        _notes(graph)[weight.name] = {_replica(): _Entry(weight.metadata(), None, is_used=False)}


@tf_functions.hidden_from_autograph
def get_variable_metadata(scope_name_substring: str | None = None) -> list[VariableMetadata]:
    """The distributions, value and cost of each weight that `get_total_kl_cost` counts.

    Args:
        scope_name_substring: If given, only weights whose full names contain it are listed.
    """
    wanted = scope_name_substring or ""
    graph = keeping_graph()
    if graph is None:
        return [each.settle() for each in _accounts_in_use() if wanted in each.weight.name]
    return [
        (by_replica.get(_replica()) or next(iter(by_replica.values()))).metadata
        for name, by_replica in _notes(graph).items()
        if isinstance(name, str) and wanted in name
    ]


@tf_functions.hidden_from_autograph
def get_total_kl_cost(
    name: str = "total_kl_cost", filter_by_name_substring: str | None = None
) -> tf.Tensor:
    """The sum of the weights' KL costs, each counted once however often the weight is used.

    | mode | the weights | the sample, for a stochastic cost |
    |---|---|---|
    | graph | all in the graph | that of the first use |
    | `tf.function` | those that it has used so far; if none, as eagerly | that of the latest use |
    | eager | those of all modules that still exist | that of the latest use |
    | inside `snt.transform` | those that the function has used | that of the latest use |

    Where that sample is out of reach, as after a call of a traced function, a new one is drawn,
    which has the same expected cost. The standard costs are float32 for 16-bit weights.

    Args:
        name: The name of the op.
        filter_by_name_substring: If given, only weights whose full names contain it count.
    """
    costs = [
        tf.convert_to_tensor(m.kl_cost) for m in get_variable_metadata(filter_by_name_substring)
    ]
    if not costs:
        tf.get_logger().warning(
            "The total KL cost is 0: no Bayesian weight%s has been used yet.",
            f" with {filter_by_name_substring!r} in its name" if filter_by_name_substring else "",
        )
        return tf.constant(0.0, name=name)
    widest = max((cost.dtype for cost in costs), key=lambda dtype: dtype.size)
    return tf.add_n([tf.cast(cost, widest) for cost in costs], name=name)


def _accounts_in_use() -> list[Account]:
    run = context.current().rules.policy.virtual_run
    everything = [each for each in accounts.all() if each.run is run]
    if run or tf.executing_eagerly():
        return everything
    graphs = tf_graphs.default_graph(), tf_graphs.graphs_of_function()[0]
    # The captures also show the weights of inner functions, which are not traced again.
    captured = {id(handle) for graph in graphs for handle in graph.external_captures}

    def is_used(account: Account) -> bool:
        copies = (copy for v in account.variables for copy in getattr(v, "values", [v]))
        noted = any(account in _notes(graph) for graph in graphs)
        return noted or any(id(copy.handle) in captured for copy in copies)

    return list(filter(is_used, everything)) or everything


def _notes(graph: tf.Graph) -> dict[Any, dict[int, Any]]:
    """By weight and then by replica: an `_Entry` in graph mode, the seed in a function."""
    return tf_graphs.notes(graph).setdefault(Account, {})


def _replica() -> int:
    number = replicas.number()
    return number if isinstance(number, int) else 0


def _or_new(seed: tf.Tensor | None) -> tf.Tensor:
    return seeds.next_seed() if seed is None else seed
