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
    srcs = ["README.md", "conftest.py", "pyproject.toml", "//examples:sources"] +
           glob(["benchmarks/**", "docs/**", "tests/**"], exclude = CACHES, allow_empty = True),
)

# One target a folder, not a file: each target pays for importing TensorFlow.
[
    python_test(
        name = folder + "_test",
        timeout = "long",
        command = PYTEST + "tests/" + folder,
        data = [":sestet", ":test_files"],
    )
    for folder in {path.split("/")[1]: None for path in glob(["tests/**/test_*.py"])}
]

python_test(
    name = "docstrings_test",
    command = PYTEST + ".dev/sestet",
    data = [":sestet", ":test_files"],
)
