"""Names that Python has removed since the days of TensorFlow 1.

A child process runs this file on its own, so it imports nothing of Sestet's.
"""

import base64
import collections
import collections.abc
import fractions
import inspect
import math
import threading
import time
import unittest
from collections.abc import Callable
from typing import Any, NamedTuple


class ArgSpec(NamedTuple):
    """What `inspect.getargspec` returned."""

    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[Any, ...] | None


def _getargspec(func: Callable[..., Any]) -> ArgSpec:
    return ArgSpec(*inspect.getfullargspec(func)[:4])


def restore() -> None:
    """Puts back each name that is missing, and leaves alone each that is there."""
    case = unittest.TestCase
    names: dict[Any, dict[str, Any]] = {
        base64: {"encodestring": base64.encodebytes, "decodestring": base64.decodebytes},
        collections: {name: getattr(collections.abc, name) for name in collections.abc.__all__},
        fractions: {"gcd": math.gcd},
        inspect: {"ArgSpec": ArgSpec, "getargspec": _getargspec},
        threading.Thread: {"isAlive": threading.Thread.is_alive},
        time: {"clock": time.process_time},
        case: {
            "assertAlmostEquals": case.assertAlmostEqual,
            "assertEquals": case.assertEqual,
            "assertNotEquals": case.assertNotEqual,
            "assertRaisesRegexp": case.assertRaisesRegex,
            "assertRegexpMatches": case.assertRegex,
            "assert_": case.assertTrue,
        },
    }
    for owner, members in names.items():
        for name in members.keys() - vars(owner).keys():
            setattr(owner, name, members[name])
