"""Names that Python and NumPy have removed since the days of TensorFlow 1."""

import base64
import collections
import collections.abc
import fractions
import inspect
import math
import time
import unittest
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt


class ArgSpec(NamedTuple):
    """What `inspect.getargspec` returned."""

    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[Any, ...] | None


def _getargspec(func: Callable[..., Any]) -> ArgSpec:
    return ArgSpec(*inspect.getfullargspec(func)[:4])


def _asfarray(a: npt.ArrayLike, dtype: npt.DTypeLike = np.float64) -> np.ndarray:
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else np.float64)


def _renamed(owner: object, pairs: str) -> dict[str, object]:
    """Reads `old=new` pairs, leaving out those whose new name this release does not have yet."""
    names = (pair.split("=") for pair in pairs.split())
    return {old: getattr(owner, new) for old, new in names if hasattr(owner, new)}


def _numpy_names() -> dict[str, object]:
    builtin_types = {kind.__name__: kind for kind in (bool, complex, float, int, object, str)}
    return {
        **builtin_types,
        **_renamed(
            np,
            "Inf=inf Infinity=inf infty=inf PINF=inf NaN=nan NAN=nan bool8=bool_ float_=float64 "
            "complex_=complex128 string_=bytes_ unicode_=str_ product=prod cumproduct=cumprod "
            "alltrue=all sometrue=any round_=round row_stack=vstack trapz=trapezoid mat=asmatrix",
        ),
        "NINF": -np.inf,
        "asfarray": _asfarray,
        "asscalar": lambda a: a.item(),
        "in1d": lambda ar1, ar2, *args, **kwargs: np.isin(ar1, ar2, *args, **kwargs).ravel(),
        "long": int,
        "math": math,
        "unicode": str,
    }


def restore() -> None:
    """Puts back each name that is missing, and leaves alone each that is there."""
    names: dict[Any, dict[str, Any]] = {
        base64: _renamed(base64, "encodestring=encodebytes decodestring=decodebytes"),
        collections: {name: getattr(collections.abc, name) for name in collections.abc.__all__},
        fractions: {"gcd": math.gcd},
        inspect: {"ArgSpec": ArgSpec, "getargspec": _getargspec},
        np: _numpy_names(),
        time: {"clock": time.process_time},
        unittest.TestCase: _renamed(
            unittest.TestCase,
            "assertEquals=assertEqual assertNotEquals=assertNotEqual assert_=assertTrue "
            "assertAlmostEquals=assertAlmostEqual assertRegexpMatches=assertRegex "
            "assertRaisesRegexp=assertRaisesRegex",
        ),
    }
    for owner, members in names.items():
        for name in members.keys() - vars(owner).keys():
            setattr(owner, name, members[name])
