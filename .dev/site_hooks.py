"""Generates the site's front page from README.md, and its reference from the package's exports."""

import collections
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
_LINK = re.compile(r"(?<!!)\[([^\]]+)\]\(([^)#:]+)(#[^)]*)?\)")
_EXAMPLE = re.compile(r"(?:^>>>.*\n?(?:.+\n?)*\n*)+", re.MULTILINE)
_SUBJECTS = {"layers": "Layers", "rnn": "Recurrent cores"}


class FenceExamples(griffe.Extension):
    """Shows the `>>>` examples of docstrings as code. Markdown would take them for quotations."""

    def on_instance(self, *, obj, **_):
        """Rewrites one object's docstring."""
        if obj.docstring:
            obj.docstring.value = _EXAMPLE.sub(
                lambda example: f"```pycon\n{example[0].rstrip()}\n```\n\n", obj.docstring.value
            )


def on_files(files, config):
    """Adds the generated pages."""
    pages = {"index.md": (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")}
    loader = griffe.GriffeLoader(search_paths=[ROOT / ".dev"])
    package = loader.load("sestet", try_relative_path=False)
    loader.resolve_aliases(external=False)
    by_title = collections.defaultdict(list)
    for title, path in _exports(package, "snt"):
        by_title[title].append(f"::: {path}")
    # `snt.__all__` has some of this package's functions, but not the package with the others.
    for title, path in _exports(package["checkpoints"], "snt.checkpoints"):
        if path.rpartition(".")[2] not in package.exports:
            by_title[title].append(f"::: {path}")
    by_title["snt.sonnet1"] = [f"::: {path}" for path in _old_variants(package["sonnet1"])]
    for title, entries in by_title.items():
        name = re.sub(r"\W+", "_", title.lower())
        pages[f"reference/{name}.md"] = "\n\n".join([f"# {title}", *sorted(entries)])
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))
    config.nav[-1]["Reference"][1:] = sorted(path for path in pages if path != "index.md")


def on_page_markdown(markdown, page, **_):
    """Keeps only the text of links to the repository's other files, which the site lacks."""
    folder = ROOT if page.file.src_uri == "index.md" else (ROOT / "docs" / page.file.src_uri).parent

    def unlink(link):
        target = (folder / link[2]).resolve()
        outside = target.exists() and not target.is_relative_to((ROOT / "docs").resolve())
        return link[1] if outside else link[0]

    return _LINK.sub(unlink, markdown)


def _exports(module, public_name):
    """Yields the page title and the path of everything that users reach from `module`."""
    for name, member in module.members.items():
        exported = member.is_exported if module.exports else member.is_public
        if not exported:
            continue
        if member.is_module:
            yield from _exports(member, f"{public_name}.{name}")
        elif public_name == "snt":
            folder = member.canonical_path.split(".")[1]
            yield _SUBJECTS.get(folder, "Core"), member.path
        else:
            yield public_name, member.path


def _old_variants(sonnet1):
    """Yields the path of everything in `sestet.sonnet1` whose docstring says how it differs."""
    yield sonnet1["custom_getters.bayes_by_backprop"].path
    for file in sonnet1.members.values():
        if not file.is_alias and file.is_module and file.name != "counterparts":
            for member in file.members.values():
                text = "" if member.is_alias or not member.docstring else member.docstring.value
                if text.startswith("`sestet."):
                    yield member.path
