"""What lies in a scope's collections. Outside graph mode there are none, so the store answers."""

from typing import Any

import tensorflow as tf

from . import context, naming
from .private_tf import tf_functions, tf_graphs, tf_variables
from .rules import DIRECT
from .store import Store, StoredVariable, unshared_in

_KEYS = tf.compat.v1.GraphKeys
_OF_VARIABLES = (_KEYS.TRAINABLE_VARIABLES, _KEYS.GLOBAL_VARIABLES, _KEYS.LOCAL_VARIABLES)


def variables_in_graph(
    graph: tf.Graph, scope_name: str, collection: str
) -> tuple[tf.Variable, ...]:
    """The members of a graph's `collection` whose names lie in a scope."""
    prefix = naming.join(scope_name, "")
    members = graph.get_collection(collection)
    return tuple(each for each in members if getattr(each, "name", "").startswith(prefix))


@tf_functions.hidden_from_autograph
def variables_in(
    store: Store, scope_name: str, collection: str, graph: tf.Graph | None
) -> tuple[tf.Variable, ...]:
    """The variables of `collection` whose names lie in one of the store's scopes, oldest first."""
    stored = _stored_in(store, scope_name)
    if graph is None:
        return tuple(part for each in stored if each.is_in(collection) for part in each.parts)
    own = {id(part): each for each in stored for part in each.parts}
    left_out = unshared_in(graph).keys() - own.keys()
    if collection == _KEYS.TRAINABLE_VARIABLES:
        left_out |= {key for key, each in own.items() if each.is_frozen}
    members = variables_in_graph(graph, scope_name, collection)
    return tuple(member for member in members if id(member) not in left_out)


def collection_of(store: Store, scope_name: str, collection: str) -> list[Any]:
    """What `scope.get_collection` gives in a graph, for the code that is running, in any mode."""
    graph, policy = tf_graphs.outermost_graph(), context.current().rules.policy
    if collection == _KEYS.TRAINABLE_VARIABLES and policy is not DIRECT:
        # A transform may stand other values in for the variables, and a loss has to follow those.
        members = (each for each in _stored_in(store, scope_name) if each.is_trainable)
        weights = (each.value if each.is_adopted else policy.read(each) for each in members)
        return [part for weight in weights for part in tf_variables.parts_of(weight)]
    if collection in _OF_VARIABLES:
        # `tf.custom_gradient` looks at these lists, and refuses a variable that has no storage.
        listed = variables_in(store, scope_name, collection, graph)
        return [each for each in listed if not isinstance(each, tf_variables.StandIn)]
    added = list(variables_in_graph(tf_graphs.default_graph(), scope_name, collection))
    if graph is not None:
        return added
    if collection == _KEYS.REGULARIZATION_LOSSES:
        stored = _stored_in(store, scope_name)
        losses = [x.regularizer(part) for x in stored if x.regularizer for part in x.parts]
        return [loss for loss in losses if loss is not None]
    return [*variables_in(store, scope_name, collection, None), *added]


def _stored_in(store: Store, scope_name: str) -> list[StoredVariable]:
    """The store's variables in a scope and below it, oldest first."""
    found = list(store.nodes[scope_name].walk()) if scope_name in store.nodes else []
    # One made by `tf.Variable` is stored with its module, but named after any inner scope too.
    above = scope_name
    while above := above.rpartition("/")[0]:
        adopted = (x for x in getattr(store.nodes.get(above), "variables", ()) if x.is_adopted)
        found += [x for x in adopted if naming.relative(x.value.name, scope_name) is not None]
    return sorted(found, key=lambda each: each.created)
