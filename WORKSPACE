workspace(name = "sestet")

load("//:python.bzl", "virtual_environment")

virtual_environment(
    name = "venv",
    installer = "//:.dev/make-venv",
    requirements = "//:requirements-dev.txt",
)
