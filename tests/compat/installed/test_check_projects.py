"""`check` finds a project's own modules where `run` does, however the project is named to it."""

import os
import sys
from pathlib import Path

import pytest

from sestet.__main__ import main

SHOP = {
    "shop/main.py": "from shop.parts import net\nimport common",
    "shop/parts/__init__.py": "",
    "shop/parts/net.py": "import shop\nfrom shop.parts import sizes\nfrom . import log",
    "shop/parts/sizes.py": "SIZE = 3",
    "shop/parts/indirect.py": "from . import net",
    "shop/parts/log.py": "from wave import Wave_read",
    # As scripts, their neighbours would get these two in place of the project and the library.
    "shop/parts/shop.py": "",
    "shop/parts/wave.py": "",
    "shop/tests/test_net.py": "import fixtures\nfrom shop.parts import net",
    "shop/tests/fixtures.py": "",
    "common.py": "",
}
LAYOUTS = {
    "no __init__.py at the top": SHOP,
    "an __init__.py at the top": {**SHOP, "shop/__init__.py": ""},
    "no __init__.py at all": {name: SHOP[name] for name in SHOP if "__init__" not in name},
    "a file of its name at the top": {**SHOP, "shop/shop.py": "from shop.parts import net"},
}
# The current folder, and the argument.
WAYS = [
    (".", "shop"),
    (".", "shop/"),
    (".", "."),
    ("shop", "."),
    ("shop/parts", ".."),
    ("shop/parts", "."),
    ("shop/tests", "{}/shop"),
    (".", "shop/main.py"),
    (".", "shop/parts/indirect.py"),
    ("shop/parts", "net.py"),
]


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", ["the folder of the command", *sys.path])
    monkeypatch.setattr(sys, "path_importer_cache", {})

    def write(files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)

    yield write
    for name in list(sys.modules):
        if name.partition(".")[0] in ("shop", "common", "paths", "first", "second"):
            del sys.modules[name]


@pytest.fixture
def check(tmp_path, capsys):
    def findings(folder, argument):
        os.chdir(tmp_path / folder)
        status = main(["check", argument.format(tmp_path)])
        lines = [line.split(":", 1) for line in capsys.readouterr().out.splitlines()[:-1]]
        assert status == bool(lines)
        return [f"{Path(path).name}:{rest}" for path, rest in lines]

    return findings


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_project_that_imports_itself_by_name_is_sound(layout, write, check):
    write(LAYOUTS[layout])
    assert {way: check(*way) for way in WAYS} == {way: [] for way in WAYS}
    os.chdir("../..")
    assert main(["run", "-m", "shop.main"]) == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("from shop.parts import absent", "shop.parts has no absent."),
        ("from shop.parts.sizes import WIDTH", "shop.parts.sizes has no WIDTH."),
        ("import shop.absent", "shop has no absent."),
        ("import absent", "absent is not installed, nor is it one of the program's files."),
        ("import sizes", "sizes is not installed, nor is it one of the program's files."),
        ("xrange", "xrange is Python 2. Use range."),
    ],
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_its_faults_are_found(layout, line, message, write, check):
    write({**LAYOUTS[layout], "shop/parts/net.py": f"{SHOP['shop/parts/net.py']}\n{line}"})
    assert {way: check(*way) for way in WAYS} == {way: [f"net.py:4: {message}"] for way in WAYS}
    os.chdir("../..")
    assert main(["run", "-m", "shop.main"]) == 1


def test_imports_that_need_two_ways_to_start_are_a_fault(write, check):
    write({**SHOP, "shop/parts/sizes.py": "from parts import log"})
    assert [each.split(" is ")[0] for each in check(".", "shop")] == ["sizes.py:1: parts"]
    assert main(["run", "-m", "shop.main"]) == 1


def test_a_folder_does_not_stand_in_for_a_library_of_its_name(write, check):
    write({"arcade/train.py": "import arcade\nfrom arcade import spaces\narcade.make()"})
    assert [each.split(" is ")[0] for each in check(".", "arcade")] == [
        "train.py:1: arcade",
        "train.py:2: arcade",
    ]


def test_nor_does_a_package_inside_the_project(write, check):
    backend = "import arcade\nfrom shop.parts import net"
    write({**SHOP, "shop/arcade/__init__.py": "", "shop/arcade/backend.py": backend})
    write({"shop/parts/sizes.py": "import absent", "shop/parts/wave/__init__.py": ""})
    write({"shop/parts/wave/reading.py": "from wave import Wave_read"})
    found = [each.split(" is ")[0] for each in check(".", "shop")]
    assert found == ["backend.py:1: arcade", "sizes.py:1: absent"]


def test_a_script_that_shadows_a_library_is_a_fault(write, check):
    write({"app/train.py": "from wave import Wave_read", "app/wave.py": ""})
    assert check(".", "app") == ["train.py:1: wave has no Wave_read."]


def test_a_file_may_rely_on_what_others_add_to_the_path(write, check):
    files = {
        "main.py": "import paths\nimport first",
        "paths.py": "import sys\nsys.path += ['a', 'b']",
        "a/first.py": "import second",
        "b/second.py": "",
    }
    write({**files, "forgets.py": "import first"})
    assert [each.split(" is ")[0] for each in check(".", ".")] == ["forgets.py:1: first"]
    assert (main(["run", "forgets.py"]), main(["run", "main.py"])) == (1, 0)
