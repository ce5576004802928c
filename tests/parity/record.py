"""Records Sonnet 1.36's answers for one group of cases. README.md says what it needs."""

import argparse
import os
import re
import sys

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow.compat.v1 as tf

from tests.parity import answers, catalog, running


def ask(entry):
    if isinstance(entry, catalog.Case):
        return running.run_case(entry, "graph")
    error = running.run_misuse(entry)
    if error is None:
        raise AssertionError("the snippet raised nothing")
    # A slip in the snippet raises too, so show its author what was caught.
    print(f"{entry.name}: {_one_line(error)}")
    return type(error).__name__


def _one_line(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=catalog.group_names())
    parser.add_argument(
        "-k", default="", metavar="REGEX", help="keep the answers whose names do not match"
    )
    args = parser.parse_args()

    tf.logging.set_verbosity(tf.logging.ERROR)
    tf.enable_resource_variables()
    import sonnet

    if not sonnet.__version__.startswith("1.36") or not tf.__version__.startswith("1.15"):
        return "Recording needs Sonnet 1.36 on TensorFlow 1.15: see tests/parity/README.md."

    before, after, failures = answers.read(args.group), {}, []
    for name, entry in catalog.load_group(sonnet, args.group).items():
        try:
            keep = name in before and not re.search(args.k, name)
            after[name] = before[name] if keep else ask(entry)
        except Exception as error:
            failures.append(f"FAILED {name}: {_one_line(error)}")
    answers.write(args.group, after)
    print(f"{args.group} has {len(after)} answers")
    return "\n".join(failures) or 0


if __name__ == "__main__":
    sys.exit(main())
