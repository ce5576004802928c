"""The names and calls of NumPy 1.18 that have changed since.

A child process runs this file on its own, so it imports nothing of Sestet's.
"""

import ctypes
import functools
import gc
import math
import sys
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
import wrapt

Function = Callable[..., Any]

_RENAMED = (
    "Inf=inf Infinity=inf infty=inf PINF=inf NaN=nan NAN=nan bool8=bool_ bytes0=bytes_ "
    "float_=float64 complex_=complex128 cfloat=complex128 singlecomplex=complex64 "
    "longfloat=longdouble longcomplex=clongdouble clongfloat=clongdouble int0=intp uint0=uintp "
    "object0=object_ str0=str_ void0=void string_=bytes_ unicode_=str_ typeDict=sctypeDict "
    "product=prod cumproduct=cumprod alltrue=all sometrue=any round_=round row_stack=vstack "
    "trapz=trapezoid mat=asmatrix"
)
_EXCEPTIONS = "AxisError ComplexWarning RankWarning TooHardError VisibleDeprecationWarning"


class _Adapted(wrapt.CallableObjectProxy):
    """A function that takes its old arguments too. It equals the plain one, and pickles so."""

    autograph_info__ = None  # AutoGraph calls it as it is.
    takes_old_arguments = True

    def __init__(self, plain: Function, adapter: Function) -> None:
        super().__init__(plain)
        self._self_adapter = adapter

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._self_adapter(self.__wrapped__, *args, **kwargs)

    def __reduce_ex__(self, protocol: object) -> str:
        return str(self.__name__)

    def __deepcopy__(self, memo: object) -> "_Adapted":
        return self


def _is_old_code(names: Mapping[str, Any]) -> bool:
    """Whether a module is the program's own, or a library that has imported TensorFlow 1."""
    if str(names.get("__name__")).startswith("sestet."):
        return False
    has_version_1 = str(getattr(names.get("tf"), "__version__", "")).startswith("1.")
    is_tensorflow = str(names.get("__name__")).startswith("tensorflow.")
    return "-packages" not in str(names.get("__file__")) or (has_version_1 and not is_tensorflow)


def _array(plain: Function, /, *args: Any, **kwargs: Any) -> np.ndarray:
    """A ragged list gave an array of objects, and `copy=False` still allowed a copy."""
    try:
        return plain(*args, **kwargs)
    except ValueError as error:
        # Today's libraries count on the error. The two frames between are of this file.
        if not _is_old_code(sys._getframe(2).f_globals):
            raise
        if "avoid copy" in str(error):
            return plain(*args, **{**kwargs, "copy": None})
        if "inhomogeneous" in str(error) and len(args) == 1 and kwargs.get("dtype") is None:
            return plain(*args, **{**kwargs, "dtype": object, **_may_copy(kwargs)})
        raise


def _may_copy(options: Mapping[str, object]) -> dict[str, None]:
    return {"copy": None} if options.get("copy") is False else {}


def _stack(plain: Function, /, *args: Any, **kwargs: Any) -> np.ndarray:
    """Any iterable of arrays would do, such as a generator or a dict's values."""
    if args and isinstance(args[0], Iterable) and not hasattr(args[0], "__getitem__"):
        args = (list(args[0]), *args[1:])
    return plain(*args, **kwargs)


def _as_list(plain: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Several arrays came in a list, which programs change or add to."""
    result = plain(*args, **kwargs)
    is_old = isinstance(result, tuple) and _is_old_code(sys._getframe(2).f_globals)
    return list(result) if is_old else result


def _sum(plain: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A generator went to Python's own `sum`."""
    is_generator = len(args) == 1 and not kwargs and isinstance(args[0], Generator)
    return sum(args[0]) if is_generator else plain(*args, **kwargs)


def _unique(plain: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The inverse was a vector, like all other indices and counts, whatever the input's shape."""
    result = plain(*args, **kwargs)
    if isinstance(result, tuple) and _is_old_code(sys._getframe(2).f_globals):
        return result[0], *map(np.ravel, result[1:])
    return result


def _solve(plain: Function, /, a: npt.ArrayLike, b: npt.ArrayLike) -> np.ndarray:
    """A `b` with one axis fewer than `a` was a batch of vectors. Today it is read as matrices."""
    if np.ndim(b) == np.ndim(a) - 1 and _is_old_code(sys._getframe(2).f_globals):
        return plain(a, np.expand_dims(b, -1))[..., 0]
    return plain(a, b)


def _fromstring(
    plain: Function,
    /,
    string: str | bytes,
    dtype: npt.DTypeLike = float,
    count: int = -1,
    sep: str = "",
    **kwargs: Any,
) -> np.ndarray:
    """Without a separator it read binary data."""
    if sep:
        return plain(string, dtype, count, sep=sep, **kwargs)
    data = string.encode() if isinstance(string, str) else string
    return np.frombuffer(data, dtype, count).copy()


def _keywords(**successors: str | None) -> Function:
    """An adapter that renames keywords, and drops those that have no successor."""

    def adapt(plain: Function, /, *args: Any, **kwargs: Any) -> Any:
        for old in successors.keys() & kwargs.keys():
            value = kwargs.pop(old)
            if new := successors[old]:
                kwargs.setdefault(new, value)
        return plain(*args, **kwargs)

    return adapt


def _reshape(plain: Function, /, *args: Any, **kwargs: Any) -> np.ndarray:
    given = [kwargs.pop(name) for name in ("a", "newshape") if name in kwargs]
    return plain(*args, *given, **kwargs)


_ADAPTERS: dict[str, Function] = {
    "array asanyarray asarray": _array,
    "atleast_1d atleast_2d atleast_3d broadcast_arrays gradient meshgrid": _as_list,
    "column_stack dstack hstack row_stack stack vstack": _stack,
    "corrcoef": _keywords(bias=None, ddof=None),
    "fromstring": _fromstring,
    "histogram histogram2d histogramdd": _keywords(normed="density"),
    "nanpercentile nanquantile percentile quantile": _keywords(interpolation="method"),
    "reshape": _reshape,
    "save": _keywords(fix_imports=None),
    "sum": _sum,
    "unique": _unique,
}


def _asfarray(a: npt.ArrayLike, dtype: npt.DTypeLike = np.float64) -> np.ndarray:
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else np.float64)


def _removed_names() -> dict[str, object]:
    pairs = (pair.split("=") for pair in _RENAMED.split())
    scalar_types = np.sctypeDict.values()
    return {
        **{kind.__name__: kind for kind in (bool, complex, float, int, object, str)},
        **{old: getattr(np, new) for old, new in pairs if hasattr(np, new)},
        **{name: getattr(np.exceptions, name, None) for name in _EXCEPTIONS.split()},
        "NINF": -np.inf,
        "NZERO": -0.0,
        "PZERO": 0.0,
        "alen": lambda a: len(np.atleast_1d(a)),
        "asfarray": _asfarray,
        "asscalar": lambda a: a.item(),
        "cast": {kind: functools.partial(np.array, dtype=kind) for kind in scalar_types},
        "in1d": lambda ar1, ar2, *args, **kwargs: np.isin(ar1, ar2, *args, **kwargs).ravel(),
        "issubsctype": lambda a, b: np.issubdtype(getattr(a, "dtype", a), b),
        "long": int,
        "math": math,
        "msort": functools.partial(np.sort, axis=0),
        "unicode": str,
        "warnings": warnings,
    }


def _itemset(array: np.ndarray, *args: Any) -> None:
    *index, value = args
    position = index[0] if len(index) == 1 else tuple(index) or 0
    (array if isinstance(position, tuple) else array.flat)[position] = value


def _restore_methods() -> None:
    """Adds to `ndarray`, whose read-only view of its members has to be bypassed."""
    methods: dict[str, Function] = {
        "itemset": _itemset,
        "newbyteorder": lambda self, order="S": self.view(self.dtype.newbyteorder(order)),
        "ptp": lambda self, *args, **kwargs: np.ptp(np.asarray(self), *args, **kwargs),
        "tostring": np.ndarray.tobytes,
    }
    (members,) = gc.get_referents(vars(np.ndarray))
    members.update({name: f for name, f in methods.items() if not hasattr(np.empty(0), name)})
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(np.ndarray))


def restore() -> None:
    """Puts back what is missing, and has changed functions take their old arguments as well."""
    if hasattr(np.array, "takes_old_arguments"):
        return
    names = _removed_names()
    for name in names.keys() - vars(np).keys():
        setattr(np, name, names[name])
    for functions, adapter in _ADAPTERS.items():
        for name in functions.split():
            setattr(np, name, _Adapted(getattr(np, name), adapter))
    np.linalg.solve = _Adapted(np.linalg.solve, _solve)
    vars(np.lib).setdefault("pad", np.pad)
    _restore_methods()
    if np.lib.NumpyVersion(np.__version__) >= "2.0.0":
        np.set_printoptions(legacy="1.25")  # A scalar in a list prints as 1.0, not np.float32(1.0).
