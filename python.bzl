"""Rules that run Python from a pinned virtual environment. Bazel's own would download more."""

def _virtual_environment(ctx):
    ctx.file("pins.txt", ctx.read(ctx.attr.requirements))
    ctx.report_progress("Installing TensorFlow and the development tools")
    python = ctx.getenv("PYTHON", "python3")
    result = ctx.execute([ctx.path(ctx.attr.installer), python, "env", "pins.txt"], timeout = 3600)
    if result.return_code:
        fail(result.stdout + result.stderr)

    # The script quotes the pins, so that changing one reruns every test.
    pins = "".join(["# %s\n" % line for line in ctx.read("pins.txt").splitlines()])
    ctx.file("python", '#!/bin/sh\n%sexec "%s/bin/python" "$@"\n' % (pins, ctx.path("env")))
    ctx.file("BUILD", 'exports_files(["python"])')

virtual_environment = repository_rule(
    _virtual_environment,
    attrs = {"installer": attr.label(), "requirements": attr.label()},
)

def _python_package(ctx):
    links = {".dev/%s/%s" % (ctx.label.name, f.short_path.partition("/")[2]): f for f in ctx.files.srcs}
    return DefaultInfo(runfiles = ctx.runfiles(symlinks = links))

python_package = rule(
    _python_package,
    doc = "Shows a top-level folder as the package .dev/NAME, as the link in a checkout does.",
    attrs = {"srcs": attr.label_list(allow_files = True)},
)

_LAUNCHER = """#!/bin/sh
root="${{TEST_SRCDIR:-$0.runfiles}}/{workspace}"
root=$(cd "$root" && pwd)
export PYTHONPATH="$root/.dev" PYTHONDONTWRITEBYTECODE=1
[ -n "$TEST_SRCDIR" ] || cd "${{BUILD_WORKING_DIRECTORY:-.}}"
exec "$root/{python}" {command} "$@"
"""

def _launcher(ctx):
    script = ctx.actions.declare_file(ctx.label.name)
    text = _LAUNCHER.format(
        workspace = ctx.workspace_name,
        python = ctx.file._python.short_path,
        command = ctx.attr.command,
    )
    ctx.actions.write(script, text, is_executable = True)
    runfiles = ctx.runfiles(ctx.files.data + [ctx.file._python])
    runfiles = runfiles.merge_all([target[DefaultInfo].default_runfiles for target in ctx.attr.data])
    return DefaultInfo(executable = script, runfiles = runfiles)

_LAUNCHER_ATTRS = {
    "command": attr.string(doc = "Python's arguments, in which $root is the top of the project."),
    "data": attr.label_list(allow_files = True),
    "_python": attr.label(default = "@venv//:python", allow_single_file = True),
}

python_binary = rule(_launcher, attrs = _LAUNCHER_ATTRS, executable = True)
python_test = rule(_launcher, attrs = _LAUNCHER_ATTRS, test = True)
