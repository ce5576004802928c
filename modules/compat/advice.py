"""The known changes since the old stack, with their cures. `run` and `check` both give these."""

import re

from .namespaces import LEGACY_PACKAGES, needs_extra

CONVERT = "If it is Python 2, convert the file with 2to3."
RELEASE_NOTES = "Its release notes name the successor."

_NO_ATTRIBUTE = re.compile(r"module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'")
_NO_IMPORT = re.compile(r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'")
_PYTHON_2 = {
    "ConfigParser": "configparser",
    "Queue": "queue",
    "StringIO": "io",
    "Tkinter": "tkinter",
    "__builtin__": "builtins",
    "cPickle": "pickle",
    "cStringIO": "io",
    "urllib2": "urllib.request",
    "urlparse": "urllib.parse",
    ".has_key": "the operator `in`",
    ".iteritems": ".items()",
    ".iterkeys": ".keys()",
    ".itervalues": ".values()",
    "basestring": "str",
    "execfile": "runpy.run_path",
    "long": "int",
    "raw_input": "input",
    "reduce": "functools.reduce",
    "unichr": "chr",
    "unicode": "str",
    "xrange": "range",
    "itertools.ifilter": "filter",
    "itertools.imap": "map",
    "itertools.izip": "zip",
    "sys.maxint": "sys.maxsize",
}
# Patterns for a full dotted name.
_ABSENT = {
    r"distutils|pkg_resources": 'Python no longer comes with it: pip install "setuptools<80".',
    r"imp": "Python has dropped it. Use importlib.",
    r"scipy\.misc\.(imread|imresize|imsave|toimage)": "Use Pillow or imageio.",
    r"scipy\.misc\.(comb|factorial|logsumexp)": "It is in scipy.special now.",
    r"sklearn\.(cross_validation|grid_search)": "It is sklearn.model_selection now.",
    r"tensorflow_hub\.(Module|create_module_spec)": 'Run pip install "tensorflow-hub==0.15.0".',
    r"tensorflow_probability\.(python\.)?edward2": "It is the package edward2 now.",
    r"tensorflow\.python\..*": "It was private. Look for a public name in tf.",
}
_ONE_ELEMENT = (
    "NumPy 2.4 no longer takes an array of one element for a number. Use array.item(), or run "
    'pip install "numpy<2.4".'
)
# Patterns for the text of an error.
_MESSAGES = {
    r"inhomogeneous shape": (
        "NumPy no longer makes an array of a ragged list unasked. Pass "
        "np.array(values, dtype=object), or pad the values. If the list mixes numbers with arrays "
        "of one element, use array.item() for those."
    ),
    r"Python integer -?\d+ out of bounds for": (
        "NumPy 2 no longer widens a small integer type to fit a Python integer. Widen the array "
        "first, as in array.astype(int)."
    ),
    r"only 0-dimensional arrays can be converted": _ONE_ELEMENT,
    r"(number is|float argument) required, not (numpy\.ndarray|matrix)": _ONE_ELEMENT,
    r"^required argument is not a float": f"If the value is an array: {_ONE_ELEMENT}",
    r"only integer scalar arrays can be converted": (
        "If an array of one element stands for a number here, use array.item()."
    ),
    r"'(numpy\.)?float\d*' object cannot be interpreted as an integer": (
        "A whole float is not taken for an integer here. Use int(value), or divide with //."
    ),
    r"only integers, slices .* are valid indices": (
        "If the index is a list of slices, NumPy now wants a tuple: array[tuple(index)]."
    ),
    r"type float(64|32) that does not match type float(32|64)": (
        "If NumPy made the float64 value: since NumPy 2, a float32 array times a NumPy float64 "
        "scalar is float64. Use float(scalar), or .astype(np.float32)."
    ),
    r"load\(\) missing 1 required positional argument: 'Loader'": (
        "PyYAML 6 wants a loader. Use yaml.safe_load."
    ),
    r"Population must be a sequence": (
        "Since Python 3.11 random.sample takes no set or dict. Pass sorted(values)."
    ),
    r"(MonteCarlo|Metropolis\w*|Sampler|Algorithm|MC)\b.* unexpected keyword argument 'seed'": (
        "TensorFlow Probability's kernels no longer take a seed. Give it to sample_chain."
    ),
    r"MonteCarlo\b.* unexpected keyword argument 'step_size_update_fn'": (
        "Wrap the kernel in tfp.mcmc.SimpleStepSizeAdaptation."
    ),
    r"Descriptors cannot (not )?be created directly": (
        "A _pb2.py file is too old for today's protobuf. Generate it again, or set "
        "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python."
    ),
    r"\.so: undefined symbol: _ZN\d*(tensorflow|tsl)|libtensorflow_framework\.so\.1": (
        "A custom op was built for TensorFlow 1. Build it again."
    ),
    r"'ascii' codec can't decode byte": (
        "If this is a pickle from Python 2, load it with encoding='latin1'."
    ),
}


def for_python_2(name: str) -> str | None:
    """What to say of a module, a built-in or a `.method`, if it belongs to Python 2."""
    known = next((old for old in (name, name.partition(".")[0]) if old in _PYTHON_2), None)
    return known and f"{known} is Python 2. Use {_PYTHON_2[known]}."


def _for_name(path: str) -> str | None:
    cure = next((cure for name, cure in _ABSENT.items() if re.fullmatch(name, path)), None)
    return for_python_2(path) or (cure and f"{path} is gone. {cure}")


def for_absent(path: str) -> str:
    """What to say of a package that is not installed, or a name that its package lacks."""
    package, _, rest = path.partition(".")
    if path in LEGACY_PACKAGES:
        return needs_extra(path)
    if rest:
        return _for_name(path) or f"{path} is not in the installed {package}. {RELEASE_NOTES}"
    return _for_name(path) or f"{path} is not installed, nor is it one of the program's files."


def for_message(message: str) -> str | None:
    """The cure for an error with this text, if a known change causes it."""
    return next((cure for text, cure in _MESSAGES.items() if re.search(text, message)), None)


def for_error(error: BaseException) -> str | None:
    """The cure for an error, if a known change causes it and the error does not give it itself."""
    message, name = str(error), getattr(error, "name", None)
    if isinstance(error, SyntaxError):
        return CONVERT
    if isinstance(error, NameError):
        return for_python_2(name or "")
    if isinstance(error, ModuleNotFoundError):
        return _for_name(name or "")
    if found := _NO_ATTRIBUTE.match(message) or _NO_IMPORT.match(message):
        path = found.expand(r"\g<module>.\g<name>")
        has_changed = path.startswith(("numpy.", "tensorflow_probability."))
        return for_absent(path) if has_changed else _for_name(path)
    if isinstance(error, AttributeError):
        return for_python_2(f".{name}")
    # NumPy gives the reason for "setting an array element with a sequence" only as the cause.
    return for_message(message) or for_message(str(error.__cause__ or ""))
