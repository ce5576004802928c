load("//:python.bzl", "python_binary")

filegroup(
    name = "sources",
    srcs = glob(["**"], exclude = ["**/__pycache__/**"]),
    visibility = ["//:__pkg__"],
)

# Every Python file in this folder is a program. What they share is in common/.
[
    python_binary(
        name = program.removesuffix(".py"),
        srcs = [program],
        data = [":sources"],
        deps = ["//:sestet"],
    )
    for program in glob(["*.py"])
]
