"""docs/bazel.md and the Bazel example stay in step with each other, and with Sestet's own pins."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/bazel_project"


@pytest.mark.parametrize("name", ["WORKSPACE", "BUILD"])
def test_the_page_quotes_the_whole_file(name):
    block = f'```starlark title="{name}"\n{(EXAMPLE / name).read_text("utf-8")}```\n'
    assert block in (ROOT / "docs/bazel.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "own"),
    [("requirements.txt", "requirements-dev.txt"), (".bazelversion", ".bazelversion")],
)
def test_the_example_pins_the_versions_that_sestet_does(name, own):
    pins = {line for line in (EXAMPLE / name).read_text("utf-8").splitlines() if line[:1] != "#"}
    assert pins
    assert pins <= set((ROOT / own).read_text("utf-8").splitlines())
