workspace(name = "sestet")

load("//:venv.bzl", "virtual_environment")

virtual_environment(
    name = "venv",
    requirements = "//:requirements-dev.txt",
)
