load(":python.bzl", "python_package", "python_test")

CACHES = ["**/__pycache__/**"]

PYTEST = "-m pytest -p no:cacheprovider --junitxml=\"$XML_OUTPUT_FILE\" "

python_package(
    name = "sestet",
    srcs = glob(["modules/**"], exclude = CACHES),
    visibility = ["//visibility:public"],
)

filegroup(
    name = "test_files",
    srcs = [
        ".bazelversion",
        "README.md",
        "conftest.py",
        "pyproject.toml",
        "requirements-dev.txt",
        "//examples:sources",
    ] + glob(["benchmarks/**", "docs/**", "tests/**"], exclude = CACHES, allow_empty = True),
)

# One target a folder, not a file: each target pays for importing TensorFlow.
[
    python_test(
        name = folder + "_test",
        timeout = "eternal",  # An hour. A folder's tests run in one process, the slow ones too.
        command = PYTEST + "tests/" + folder,
        data = [":test_files"],
        deps = [":sestet"],
    )
    for folder in {path.split("/")[1]: None for path in glob(["tests/**/test_*.py"])}
]

python_test(
    name = "docstrings_test",
    timeout = "long",
    command = PYTEST + ".dev/sestet",
    data = [":test_files"],
    deps = [":sestet"],
)
