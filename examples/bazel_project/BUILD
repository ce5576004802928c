load("@sestet//:python.bzl", "python_test")

py_library(
    name = "highway",
    srcs = ["highway.py"],
    deps = ["@sestet//:sestet"],
)

python_test(
    name = "highway_test",
    srcs = ["highway_test.py"],
    deps = [":highway"],
)
