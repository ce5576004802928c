"""The command `sestet`."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from . import checkpoints, compat
from .compat import check, running


def _run(options: argparse.Namespace) -> int:
    words = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not words:
        raise ValueError("Name a program: sestet run program.py, or sestet run -m module.")
    target, *arguments = words
    if not options.as_module:
        os.stat(target)
    compat.install()
    return running.run(target, arguments, options.as_module)


def _check(options: argparse.Namespace) -> int:
    files = [file for path in options.paths for file in check.program_files(path)]
    compat.install()
    own_path, sys.path[:] = list(sys.path), running.import_path()
    try:
        findings, count = check.check(files, [path for path in options.paths if path.is_dir()])
    finally:
        sys.path[:] = own_path
    for finding in findings:
        print(finding)
    print(f"{_count(len(findings), 'problem')} in {_count(count, 'file')}.")
    return 1 if findings else 0


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _inspect(options: argparse.Namespace) -> int:
    print(checkpoints.describe(options.path))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sestet", description="Runs Sonnet 1 programs on today's TensorFlow."
    )
    commands = parser.add_subparsers(required=True, dest="command")

    run = commands.add_parser(
        "run",
        help="run an unchanged Sonnet 1 program",
        usage="sestet run (program.py | notebook.ipynb | -m module) [arguments ...]",
    )
    run.add_argument("-m", dest="as_module", action="store_true", help="the program is a module")
    run.add_argument("program", nargs=argparse.REMAINDER, help="the program and its arguments")
    run.set_defaults(action=_run)

    check = commands.add_parser("check", help="list what will not work, without running it")
    check.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a file or a folder")
    check.set_defaults(action=_check)

    inspect = commands.add_parser("inspect", help="print a weight file's keys, shapes and sizes")
    inspect.add_argument("path", metavar="PATH", help="a file, prefix, folder or address")
    inspect.set_defaults(action=_inspect)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    options = _parser().parse_args(argv)
    try:
        return int(options.action(options))
    except (ImportError, OSError, ValueError) as error:
        print(f"sestet {options.command}: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
