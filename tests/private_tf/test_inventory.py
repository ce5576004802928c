"""All patches are in one file and all frame readers in another, and the docs list them."""

import ast
import re

import pytest

from tests.processes import ROOT

SOURCE = ROOT / ".dev/sestet"
PRIVATE = SOURCE / "_core/private_tf"
FRAME_WORDS = {
    *("_getframe", "_current_frames", "currentframe", "getouterframes", "extract_stack"),
    *("walk_stack", "f_back", "f_locals", "f_globals", "f_code", "tb_frame", "gi_frame"),
    *("_calls_of", "_outwards"),
}
FOREIGN = "tensorflow", "keras", "tf_keras"


def reads_frames(tree):
    for node in ast.walk(tree):
        word = getattr(node, "attr", None) or getattr(node, "id", None)
        if word in FRAME_WORDS or (word == "stack" and ast.unparse(node) == "inspect.stack"):
            return True
    return False


def root_of(node):
    """The name with which `a.b[c].d`, or `vars(a)[b]`, starts."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("vars", "type") and node.args:
        return root_of(node.args[0])
    return getattr(node, "id", None)


def foreign_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                package = (getattr(node, "module", None) or alias.name).partition(".")[0]
                if package in FOREIGN and not getattr(node, "level", 0):
                    yield alias.asname or alias.name.partition(".")[0]


def patches_something(tree):
    """Whether code uses `_Patch`, or assigns to something that it imports from TensorFlow."""
    foreign = set(foreign_names(tree))
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            function = ast.unparse(node.func)
            if function.endswith("_Patch") or re.search(
                r"mock\.patch|wrapt\.(wrap|patch)", function
            ):
                return True
            if function.endswith(("setattr", "overwrite")) and root_of(node.args[0]) in foreign:
                return True
        elif isinstance(node, ast.Attribute | ast.Subscript) and root_of(node) in foreign:
            if isinstance(node.ctx, ast.Load):
                continue
            return True
    return False


def files_that(predicate):
    paths = (path.relative_to(SOURCE) for path in SOURCE.glob("**/*.py"))
    outside_compat = (path for path in paths if path.parts[0] != "compat")
    return {x.name for x in outside_compat if predicate(ast.parse((SOURCE / x).read_text()))}


def test_frames_are_read_in_one_file():
    assert files_that(reads_frames) == {"frames.py"}


def test_patches_are_made_in_one_file():
    assert files_that(patches_something) == {"patches.py"}


@pytest.mark.parametrize(
    "code",
    [
        "import tensorflow as tf; tf.nn.relu = f",
        "from tensorflow.python.framework import ops; setattr(ops.Graph, 'capture', f)",
        "from keras import Layer; vars(Layer)['call'] = f",
        "patches._Patch(graph, 'capture', f)",
    ],
)
def test_the_search_finds_a_patch(code):
    assert patches_something(ast.parse(code))


def public_functions(file):
    body = ast.parse((PRIVATE / file).read_text()).body
    return [x for x in body if isinstance(x, ast.FunctionDef) and not x.name.startswith("_")]


@pytest.mark.parametrize("file", ["patches.py", "frames.py"])
def test_each_is_in_the_docs_and_states_its_promise(file):
    functions = [x for x in public_functions(file) if file == "patches.py" or reads_frames(x)]
    page = (ROOT / "docs/architecture.md").read_text()
    table = page.partition(f"| in `{file}` |")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"^\| `(\w+)` \|", table, re.M)) == sorted(x.name for x in functions)
    assert [x.name for x in functions if "Promise: " not in ast.get_docstring(x)] == []
