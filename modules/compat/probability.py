"""What TensorFlow Probability 0.8 had, put back in today's release when a program imports it."""

import functools
import importlib
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
import wrapt

from .._core.hints import Argument, DTypeLike, TensorLike
from . import distribution_families

_PACKAGE = "tensorflow_probability"
_Arguments = dict[str, Argument]
_Bijector = Any  # TensorFlow Probability may be missing, so its types cannot be named.

_CHECKS = "validate_args allow_nan_stats name"
_WITH_BOTH_PARAMETERS = {
    "Bernoulli Binomial Categorical ExpRelaxedOneHotCategorical Geometric Multinomial "
    "NegativeBinomial OneHotCategorical RelaxedBernoulli RelaxedOneHotCategorical": "logits probs",
    "Poisson": "rate log_rate",
}


def restore_on_import() -> None:
    """Arranges for the changes, without importing the package."""
    wrapt.register_post_import_hook(_restore, _PACKAGE)


def _part(name: str) -> Any:
    return importlib.import_module(f"{_PACKAGE}.python.{name}")


def _is_called_by_the_package() -> bool:
    return str(sys._getframe(2).f_globals.get("__name__")).startswith(f"{_PACKAGE}.")


def _always_given(kind: Any, name: str) -> property:
    """A parameter that is computed if the other one was given. The package itself expects None."""
    plain = getattr(kind, name).fget

    def read(self: Any) -> tf.Tensor | None:
        value = plain(self)
        if value is not None or _is_called_by_the_package():
            return value
        return getattr(self, f"{name}_parameter")()

    return property(read, doc=plain.__doc__)


def _adapted(
    plain: Callable[..., Any],
    positional: str,
    translate: Callable[[_Arguments], None] | None = None,
) -> Callable[..., Any]:
    """`plain`, with the former order of its arguments, and `translate` to rewrite them by name.

    The first argument is always passed on as it is.
    """
    names = positional.split()

    @functools.wraps(plain)
    def call(*args: Argument, **kwargs: Argument) -> object:
        if _is_called_by_the_package():
            return plain(*args, **kwargs)
        if len(args) <= len(names):
            args, kwargs = args[:1], dict(**dict(zip(names[1:], args[1:], strict=False)), **kwargs)
        if translate is not None:
            translate(kwargs)
        return plain(*args, **kwargs)

    vars(call).update(takes_old_arguments=True, autograph_info__=None)
    return call


def _renaming(**successors: str) -> Callable[[_Arguments], None]:
    def translate(arguments: _Arguments) -> None:
        for old in successors.keys() & arguments.keys():
            arguments[successors[old]] = arguments.pop(old)

    return translate


def _add_identity_to_diagonal(arguments: _Arguments) -> None:
    multiplier = arguments.pop("scale_identity_multiplier", None)
    if multiplier is None:
        return
    loc, diagonal = arguments.get("loc"), arguments.get("scale_diag")
    if loc is None and diagonal is None:
        raise ValueError("scale_identity_multiplier needs loc or scale_diag to know the size.")
    dtype = _part("internal.dtype_util").common_dtype([loc, diagonal, multiplier], tf.float32)
    if diagonal is None:
        loc = tf.convert_to_tensor(loc, dtype)
        diagonal = tf.zeros([tf.compat.dimension_value(loc.shape[-1]) or tf.shape(loc)[-1]], dtype)
    # Deferred, so that a multiplier which is a variable is read at each use.
    arguments["scale_diag"] = _part("util").DeferredTensor(
        pretransformed_input=multiplier
        if tf.is_tensor(multiplier)
        else tf.constant(multiplier, dtype),
        transform_fn=lambda m: tf.convert_to_tensor(diagonal, dtype) + m[..., None],
        shape=tf.broadcast_static_shape(_shape(diagonal), _shape(multiplier).concatenate([1])),
        also_track=diagonal if isinstance(diagonal, tf.Variable) else None,
    )


def _shape(value: TensorLike) -> tf.TensorShape:
    return tf.convert_to_tensor(value).shape


def _expand_base(arguments: _Arguments) -> None:
    """`event_shape` and `batch_shape` made copies of a scalar base distribution."""
    distributions = _part("distributions")
    for name, expand in (
        ("event_shape", distributions.Sample),
        ("batch_shape", distributions.BatchBroadcast),
    ):
        if (shape := arguments.pop(name, None)) is not None:
            arguments["distribution"] = expand(arguments["distribution"], shape)


def _swap_if_old(arguments: _Arguments) -> None:
    """The function came first. A program for a later release passes it second."""
    function, value = arguments["transform_fn"], arguments["pretransformed_input"]
    if not callable(function):
        arguments.update(transform_fn=value, pretransformed_input=function)


def _drop_interpolation(arguments: _Arguments) -> None:
    if not arguments.pop("interpolate_nondiscrete", True):
        arguments["force_probs_to_zero_outside_support"] = True


_CONSTRUCTORS: dict[str, tuple[str, Callable[[_Arguments], None] | None]] = {
    "bijectors.RealNVP": (
        "num_masked shift_and_log_scale_fn bijector_fn is_constant_jacobian validate_args name",
        None,
    ),
    "bijectors.Sigmoid": ("validate_args name", None),
    "bijectors.Softplus": ("hinge_softness validate_args name", None),
    "distributions.Categorical": (f"logits probs dtype {_CHECKS}", None),
    "distributions.Exponential": (f"rate {_CHECKS}", None),
    "distributions.Gamma": (f"concentration rate {_CHECKS}", None),
    "distributions.Geometric": (f"logits probs {_CHECKS}", None),
    "distributions.MultivariateNormalDiag": (
        f"loc scale_diag scale_identity_multiplier {_CHECKS}",
        _add_identity_to_diagonal,
    ),
    "distributions.MultivariateNormalDiagPlusLowRank": (
        "loc scale_diag scale_identity_multiplier scale_perturb_factor scale_perturb_diag "
        + _CHECKS,
        _add_identity_to_diagonal,
    ),
    "distributions.Poisson": (
        f"rate log_rate interpolate_nondiscrete {_CHECKS}",
        _drop_interpolation,
    ),
    "distributions.TransformedDistribution": (
        "distribution bijector batch_shape event_shape",
        _expand_base,
    ),
    "util.DeferredTensor": ("transform_fn pretransformed_input dtype shape name", _swap_if_old),
}


def _shifted(shift: TensorLike, scale: _Bijector, validate_args: bool, name: str) -> _Bijector:
    bijectors = _part("bijectors")
    steps = [None if shift is None else bijectors.Shift(shift), scale]
    return bijectors.Chain([each for each in steps if each is not None], validate_args, name=name)


def _affine_scalar(
    shift: TensorLike = None,
    scale: TensorLike = None,
    log_scale: TensorLike = None,
    validate_args: bool = False,
    name: str = "affine_scalar",
) -> _Bijector:
    """`scale * x + shift`."""
    shift, scale, log_scale = _of_one_type(shift, scale, log_scale)
    is_scaled = scale is not None or log_scale is not None
    scaling = _part("bijectors").Scale(scale, log_scale) if is_scaled else None
    return _shifted(shift, scaling, validate_args, name)


def _of_one_type(*values: TensorLike, dtype: DTypeLike | None = None) -> Sequence[TensorLike]:
    dtype = dtype or _part("internal.dtype_util").common_dtype(values, tf.float32)
    return [v if v is None or tf.is_tensor(v) else tf.convert_to_tensor(v, dtype) for v in values]


def _affine_linear_operator(
    shift: TensorLike = None,
    scale: tf.linalg.LinearOperator | None = None,
    adjoint: bool = False,
    validate_args: bool = False,
    name: str = "affine_linear_operator",
) -> _Bijector:
    """`scale @ x + shift`."""
    if scale is None:
        return _affine(shift, validate_args=validate_args, name=name)
    (shift,) = _of_one_type(shift, dtype=scale.dtype)
    scaling = _part("bijectors").ScaleMatvecLinearOperator(scale, adjoint)
    return _shifted(shift, scaling, validate_args, name)


def _affine(
    shift: TensorLike = None,
    scale_identity_multiplier: TensorLike = None,
    scale_diag: TensorLike = None,
    scale_tril: TensorLike = None,
    scale_perturb_factor: TensorLike = None,
    scale_perturb_diag: TensorLike = None,
    adjoint: bool = False,
    validate_args: bool = False,
    name: str = "affine",
    dtype: DTypeLike | None = None,
) -> _Bijector:
    """`scale @ x + shift`, where `scale` is the sum of the terms that are given."""
    terms = scale_identity_multiplier, scale_diag, scale_tril, scale_perturb_factor
    shift, multiplier, diagonal, tril, factor, weights = _of_one_type(
        shift, *terms, scale_perturb_diag, dtype=dtype
    )
    if multiplier is not None:
        multiplier = multiplier[..., None]
        diagonal = multiplier if diagonal is None else diagonal + multiplier
    if tril is None and scale_diag is None:
        if factor is None:
            # The size is not known, so the inputs' last axis is made an event by hand.
            scalar = _affine_scalar(shift, multiplier)
            vector = _part("bijectors").Inline(
                tf.identity,
                tf.identity,
                lambda y: tf.zeros([], y.dtype),
                is_constant_jacobian=True,
                forward_min_event_ndims=1,
            )
            return _part("bijectors").Chain([scalar, vector], validate_args, name=name)
        diagonal = tf.ones_like(factor[..., 0]) * (1 if multiplier is None else multiplier)
    scale: tf.linalg.LinearOperator
    if tril is None:
        scale = tf.linalg.LinearOperatorDiag(diagonal, is_non_singular=True)
    else:
        if diagonal is not None:
            tril = tf.linalg.set_diag(tril, tf.linalg.diag_part(tril) + diagonal)
        scale = tf.linalg.LinearOperatorLowerTriangular(tril, is_non_singular=True)
    if factor is not None:
        scale = tf.linalg.LinearOperatorLowRankUpdate(scale, factor, weights, is_non_singular=True)
    return _affine_linear_operator(shift, scale, adjoint, validate_args, name)


def _matrix_diag_transform(
    matrix: TensorLike,
    transform: Callable[[tf.Tensor], tf.Tensor] | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """`matrix`, with `transform` applied to its diagonal."""
    diagonal = tf.linalg.diag_part(matrix)
    return tf.linalg.set_diag(matrix, transform(diagonal) if transform else diagonal, name)


def _wishart(
    df: TensorLike, scale: TensorLike = None, scale_tril: TensorLike = None, **kwargs: Argument
) -> object:
    """A Wishart distribution, from its scale or the Cholesky factor of that."""
    if (scale is None) == (scale_tril is None):
        raise ValueError("Wishart takes either scale or scale_tril.")
    factor = tf.linalg.cholesky(scale) if scale_tril is None else scale_tril
    return _part("distributions").WishartTriL(df, factor, **kwargs)


def _removed_names() -> dict[str, dict[str, object]]:
    bijectors, math, stats = _part("bijectors"), _part("math"), _part("stats")
    keepdims = _renaming(keep_dims="keepdims")
    moved = "fill_triangular fill_triangular_inverse reduce_weighted_logsumexp softplus_inverse"
    return {
        "bijectors": {
            "Affine": _affine,
            "AffineLinearOperator": _affine_linear_operator,
            "AffineScalar": _affine_scalar,
            "AutoregressiveLayer": bijectors.AutoregressiveNetwork,
            "Gumbel": bijectors.GumbelCDF,
            "Kumaraswamy": lambda *a, **k: bijectors.Invert(bijectors.KumaraswamyCDF(*a, **k)),
            "Ordered": lambda *a, **k: bijectors.Invert(bijectors.Ascending(*a, **k)),
            "ScaleTriL": bijectors.FillScaleTriL,
            "Weibull": bijectors.WeibullCDF,
        },
        "distributions": {
            **{name: getattr(math, name) for name in moved.split()},
            "SeedStream": _part("util").SeedStream,
            "Wishart": _wishart,
            "matrix_diag_transform": _matrix_diag_transform,
        },
        "math": {
            "matrix_rank": tf.linalg.matrix_rank,
            "pinv": tf.linalg.pinv,
            "random_rademacher": _part("random").rademacher,
            "random_rayleigh": _part("random").rayleigh,
        },
        "monte_carlo": {
            "expectation": _adapted(
                _part("monte_carlo").expectation,
                "",
                _renaming(keep_dims="keepdims", use_reparametrization="use_reparameterization"),
            )
        },
        "stats": {
            n: _adapted(getattr(stats, n), "", keepdims) for n in ("percentile", "quantiles")
        },
    }


def _restore(package: types.ModuleType) -> None:
    distribution_families.join(_part("distributions"), _part("distributions.kullback_leibler"))
    for classes, parameters in _WITH_BOTH_PARAMETERS.items():
        for kind in (getattr(_part("distributions"), name) for name in classes.split()):
            for name in parameters.split():
                setattr(kind, name, _always_given(kind, name))
    for path, (positional, translate) in _CONSTRUCTORS.items():
        part, name = path.split(".")
        kind = getattr(_part(part), name)
        kind.__init__ = _adapted(kind.__init__, f"self {positional}", translate)
    for part, members in _removed_names().items():
        # The package's attribute is a lazy loader, with its own copy of the module's names.
        for module in (_part(part), getattr(package, part)):
            vars(module).update(members)
    vars(package).update(positive_semidefinite_kernels=_part("math").psd_kernels)
