"""Python rules that need nothing but PyPI. Bazel's own `py_test` downloads other rules."""

_FORWARDER = '''"""Imports the package from .dev/, since this folder has its name and would hide it."""

import importlib.machinery
import importlib.util
import sys

spec = importlib.machinery.PathFinder.find_spec(__name__, [__path__[0] + "/.dev"])
sys.modules[__name__] = package = importlib.util.module_from_spec(spec)
spec.loader.exec_module(package)
'''

def _python_package(ctx):
    files = []
    for source in ctx.files.srcs:
        link = ctx.actions.declare_file(".dev/%s/%s" % (ctx.label.name, source.owner.name.partition("/")[2]))
        ctx.actions.symlink(output = link, target_file = source)
        files.append(link)

    # `py_test` makes each repository's folder a package, and puts those first on Python's path.
    if ctx.label.workspace_name == ctx.label.name:
        forwarder = ctx.actions.declare_file("__init__.py")
        ctx.actions.write(forwarder, _FORWARDER)
        files.append(forwarder)

    return [
        DefaultInfo(files = depset(files), runfiles = ctx.runfiles(files)),
        PyInfo(
            transitive_sources = depset([file for file in files if file.extension == "py"]),
            imports = depset([(ctx.label.workspace_name or ctx.workspace_name) + "/.dev"]),
        ),
    ]

python_package = rule(
    _python_package,
    doc = """Makes a top-level folder importable under the target's name, for use in `deps`.

    The files are laid out as .dev/NAME, where the link in a checkout also shows them.
    """,
    attrs = {"srcs": attr.label_list(allow_files = True)},
    provides = [PyInfo],
)

_LAUNCHER = """#!/bin/sh
runfiles=$(cd "${{TEST_SRCDIR:-$0.runfiles}}" && pwd)
root="$runfiles/{workspace}"
export PYTHONPATH="{path}" PYTHONDONTWRITEBYTECODE=1
[ -n "$TEST_SRCDIR" ] || cd "${{BUILD_WORKING_DIRECTORY:-.}}"
exec "$root/{python}" {command} "$@"
"""

def _main_file(ctx):
    for file in ctx.files.srcs:
        if file.basename == ctx.label.name + ".py":
            return file
    fail("%s has nothing to run. Put %s.py in `srcs`, or give a `command`." % (ctx.label, ctx.label.name))

def _launcher(ctx):
    imports = depset(transitive = [target[PyInfo].imports for target in ctx.attr.deps])
    script = ctx.actions.declare_file(ctx.label.name)
    text = _LAUNCHER.format(
        workspace = ctx.workspace_name,
        path = ":".join(["$runfiles/" + folder for folder in imports.to_list()] + ["$root"]),
        python = ctx.file.python.short_path,
        command = ctx.attr.command or '"$root/%s"' % _main_file(ctx).short_path,
    )
    ctx.actions.write(script, text, is_executable = True)
    runfiles = ctx.runfiles(ctx.files.srcs + ctx.files.data + [ctx.file.python]).merge_all(
        [target[DefaultInfo].default_runfiles for target in ctx.attr.deps + ctx.attr.data],
    )
    return DefaultInfo(executable = script, runfiles = runfiles)

_LAUNCHER_ATTRS = {
    "srcs": attr.label_list(allow_files = [".py"], doc = "The file named after the target is run."),
    "deps": attr.label_list(providers = [PyInfo]),
    "data": attr.label_list(allow_files = True),
    "command": attr.string(doc = "Python's arguments, in place of that file. $root is the workspace."),
    "python": attr.label(default = "@venv//:python", allow_single_file = True),
}

python_binary = rule(_launcher, attrs = _LAUNCHER_ATTRS, executable = True)
python_test = rule(_launcher, attrs = _LAUNCHER_ATTRS, test = True)
