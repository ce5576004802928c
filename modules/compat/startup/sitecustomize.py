"""Runs first in each Python that an old program starts. That may be any release, even 2.7."""

import os
import sys

if __name__ == "sitecustomize":
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]

    # This file hides the installation's own `sitecustomize`, if there is one.
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if __name__ not in str(error):
            raise
    finally:
        sys.modules.setdefault(__name__, this_module)

    # A command such as `tensorboard` is another program, even if it has the same Python.
    if os.environ.get("SESTET_OLD_PREFIX") == sys.prefix and (
        os.path.dirname(sys.argv[0]) != os.path.dirname(sys.executable)
    ):
        import runpy

        runpy.run_path(os.path.join(folder, "child.py"), run_name="sestet_child")
