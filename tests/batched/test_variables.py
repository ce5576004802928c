"""What holds on both backends."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import sestet as snt

NULL, TEMPORARY, REGISTER, FULL = snt.batched.VariableAllocation
BOTH, FIRST, NEITHER = [True, True], [True, False], [False, False]
REFUSED = (ValueError, tf.errors.InvalidArgumentError)


@pytest.fixture(params=[snt.batched.NumpyBackend, snt.batched.TensorFlowBackend])
def backend(request):
    return request.param()


class Refused(Exception):
    pass


def on_lists(alloc, stacks, operation, values, mask, depth):
    """The specification: one Python list for each example, whose last item is its value."""
    stacks = [list(stack) for stack in stacks]
    for stack, value, chosen in zip(stacks, values, mask, strict=True):
        if alloc is TEMPORARY:
            if operation == "push" and stack:
                raise Refused("cannot save")
            stack[:] = [value] if operation == "update" else []
        elif alloc is NULL or not chosen:
            continue
        elif operation == "update":
            stack[-1] = value
        elif alloc is FULL and operation == "push":
            stack.append(stack[-1])
            if len(stack) > depth:
                raise Refused("overflow")
        elif alloc is FULL:
            stack.pop()
            if not stack:
                raise Refused("underflow")
    return stacks


@pytest.mark.parametrize("shape", [(), (3,)], ids=["scalar", "vector"])
@settings(max_examples=25)
@given(
    alloc=st.sampled_from([FULL, FULL, FULL, REGISTER, TEMPORARY, NULL]),
    batch_size=st.integers(1, 3),
    depth=st.integers(1, 4),
    steps=st.lists(
        st.tuples(st.sampled_from(["update", "push", "pop"]), st.integers(0, 7)),
        min_size=10,
        max_size=30,
    ),
)
def test_random_operations_agree_with_lists(backend, shape, alloc, batch_size, depth, steps):
    generator = np.random.default_rng(0)
    variable = backend.create_variable("v", alloc, (np.int32, shape), depth, batch_size)
    stacks = [[np.zeros(shape).tolist()] if alloc in (REGISTER, FULL) else []] * batch_size
    for operation, bits in steps:
        mask = [bool(bits >> index & 1) for index in range(batch_size)]
        values = generator.integers(1, 1000, (batch_size, *shape)).tolist()
        arguments = (values, mask) if operation == "update" else (mask,)
        try:
            stacks = on_lists(alloc, stacks, operation, values, mask, depth)
        except Refused as reason:
            with pytest.raises(REFUSED, match=f"`v`.*{reason}"):
                getattr(variable, operation)(*arguments)
        else:
            variable = getattr(variable, operation)(*arguments)
        if stacks[0]:
            assert np.asarray(variable.read()).tolist() == [stack[-1] for stack in stacks]
        else:
            with pytest.raises(ValueError, match=r"`v` is (NULL|an empty)"):
                variable.read()


def test_a_full_stack_comes_back_in_reverse(backend):
    x = backend.create_variable("x", FULL, (np.int64, []), 4, 2)
    for value in (1, 2, 3):
        x = x.update(value, BOTH).push(BOTH)
    with pytest.raises(REFUSED, match=r"(?s)`x` had a stack overflow.*Examples:\W+1"):
        x.push([False, True])
    for value in (3, 2, 1):
        x = x.pop(FIRST)
        np.testing.assert_array_equal(x.read(), [value, 3])
    with pytest.raises(REFUSED, match=r"(?s)`x` had a stack underflow.*Examples:\W+0"):
        x.pop(BOTH)


@pytest.mark.parametrize("alloc", [TEMPORARY, REGISTER, FULL])
def test_nothing_changes_a_variable(backend, alloc):
    given = np.array([1.0, 2.0])
    x = backend.create_variable("x", alloc, (np.float64, []), 2, 2).update(given, BOTH)
    given[:] = 7
    if isinstance(read := x.read(), np.ndarray):
        read[:] = 8
    x.update(9, BOTH)
    np.testing.assert_array_equal(x.read(), [1, 2])


@pytest.mark.parametrize(
    ("dtype", "value"),
    [(tf.bool, True), (tf.uint8, 200), (tf.bfloat16, 0.5), (tf.complex64, 1j), (tf.string, b"ab")],
)
def test_types_and_matrices(backend, dtype, value):
    x = backend.create_variable("x", FULL, (dtype, tf.TensorShape([2, 1])), 2, 2)
    read = np.asarray(x.update(value, BOTH).push(BOTH).pop(FIRST).read())
    assert read.dtype == dtype.as_numpy_dtype
    assert read.tolist() == [[[value], [value]]] * 2


def test_values_outside_the_mask_do_not_leak(backend):
    x = backend.create_variable("x", FULL, (np.float32, []), 2, 2)
    x = x.push(BOTH).update([np.inf, np.nan], FIRST)
    np.testing.assert_array_equal(x.read(), [np.inf, 0])
    np.testing.assert_array_equal(x.pop(BOTH).read(), [0, 0])


def test_an_empty_batch(backend):
    x = backend.create_variable("x", FULL, (np.float32, [3]), 2, 0)
    assert x.push([]).update(np.ones((0, 3)), []).pop([]).read().shape == (0, 3)


def test_name_and_repr(backend):
    x = backend.create_variable("x", REGISTER, (np.float32, [3]), None, 2)
    assert (x.name, repr(x)) == ("x", "<RegisterVariable 'x' of float32[3]>")


@pytest.mark.parametrize(
    ("value", "mask", "error", "message"),
    [
        (1, [True], ValueError, r"one boolean for each example: shape \(2,\), not \(1,\)"),
        (1, True, ValueError, "one boolean for each example"),
        (1, [0, 1], TypeError, "mask of type bool"),
        ([1, 2], BOTH, ValueError, r"shape \(2, 2\), not \(2,\)"),
        (1.5, BOTH, TypeError, "value of type int32"),
        (2**40, BOTH, TypeError, "value of type int32"),
        ("1", BOTH, TypeError, "value of type int32"),
        (tf.TensorShape, NEITHER, TypeError, "value of type int32"),
    ],
)
def test_bad_updates(backend, value, mask, error, message):
    x = backend.create_variable("x", FULL, (np.int32, [2]), 2, 2)
    with pytest.raises(error, match=f"`x` takes .*{message}"):
        x.update(value, mask)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"alloc": "FULL"}, TypeError, "alloc"),
        ({"type_": np.float32}, TypeError, "type_"),
        ({"type_": ("no type", [])}, TypeError, "type_"),
        ({"type_": (np.float32, [None])}, ValueError, "each size in event_shape"),
        ({"max_stack_depth": 0}, ValueError, "max_stack_depth"),
        ({"batch_size": -1}, ValueError, "batch_size"),
        ({"batch_size": 2.0}, ValueError, "batch_size"),
    ],
)
def test_bad_arguments(backend, change, error, message):
    arguments = {"alloc": FULL, "type_": (np.float32, []), "max_stack_depth": 2, "batch_size": 2}
    with pytest.raises(error, match=f"`x`: {message} must be"):
        backend.create_variable("x", **{**arguments, **change})
