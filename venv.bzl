"""A rule for WORKSPACE files, which in Bazel 8 cannot load python.bzl since it names `PyInfo`."""

def _virtual_environment(ctx):
    ctx.file("pins.txt", ctx.read(ctx.attr.requirements))
    ctx.report_progress("Installing the packages in %s" % ctx.attr.requirements.name)
    python = ctx.getenv("PYTHON", "python3")
    result = ctx.execute([ctx.path(ctx.attr._installer), python, "env", "pins.txt"], timeout = 3600)
    if result.return_code:
        fail(result.stdout + result.stderr)

    # The script quotes the pins, so that changing one reruns every test.
    pins = "".join(["# %s\n" % line for line in ctx.read("pins.txt").splitlines()])
    ctx.file("python", '#!/bin/sh\n%sexec "%s/bin/python" "$@"\n' % (pins, ctx.path("env")))
    ctx.file("BUILD", 'exports_files(["python"])')

virtual_environment = repository_rule(
    _virtual_environment,
    doc = "Installs a requirements file into a virtual environment, which `@NAME//:python` runs.",
    attrs = {
        "requirements": attr.label(mandatory = True),
        "_installer": attr.label(default = "//:.dev/make-venv"),
    },
)
