"""Building a package of `tf.contrib`, and the advice for each name that is not provided."""

from collections.abc import Callable, Mapping
from typing import NoReturn

from ..namespaces import Namespace, gone

_ADVICE = {
    "autograph": "Use tf.autograph.",
    "checkpoint": "Use tf.train.Checkpoint.",
    "cluster_resolver": "Use tf.distribute.cluster_resolver.",
    "cudnn_rnn": "Use snt.LSTM or snt.GRU with tf.nn.dynamic_rnn.",
    "data": "Use the methods of tf.data.Dataset, or tf.data.experimental.",
    "distribute": "Use tf.distribute.",
    "distributions": "Use tensorflow_probability.",
    "eager": "Use tf.GradientTape, tf.function and tf.train.Checkpoint.",
    "estimator": "Use tf.estimator.",
    "framework": "Look for it in tf, tf.train and tf.nest.",
    "gan": "Use the package tensorflow-gan.",
    "graph_editor": "Use a custom getter, or tf.import_graph_def with an input_map.",
    "image": "Use tf.image, or snt.AffineGridWarper with tf.contrib.resampler.",
    "keras": "Use tf.keras.",
    "layers": "Use Sonnet's modules, tf.layers or tf.feature_column.",
    "learn": "Use tf.estimator; tf.keras.datasets has the data sets.",
    "legacy_seq2seq": "Use tf.contrib.seq2seq, or unroll the decoder with tf.nn.static_rnn.",
    "lookup": "Use tf.lookup.",
    "losses": "Use tf.losses.",
    "metrics": "Use tf.metrics.",
    "nn": "Use tf.nn.",
    "opt": "Use an optimizer of tf.train.",
    "rnn": "Use one of Sonnet's cores, such as snt.LSTM(use_layer_norm=True) or snt.Conv2DLSTM.",
    "seq2seq": "Subclass Helper, Decoder or AttentionMechanism, or use tf.nn.raw_rnn.",
    "summary": "Use tf.summary, or tf.compat.v2.summary.",
    "tpu": "Use tf.tpu or tf.distribute.TPUStrategy.",
    "training": "Use tf.train, and tf.data for batching and sampling.",
}
_OTHER_ADVICE = "Use its successor in tf.compat.v1, or copy what you need into your program."


def refuse(path: str) -> NoReturn:
    """Raises the error for `tf.contrib.<path>`."""
    gone(f"tf.contrib.{path}", _ADVICE.get(path.partition(".")[0], _OTHER_ADVICE))


def part(
    name: str,
    members: Mapping[str, object],
    rest: Callable[[str], object] | None = None,
    folders: Mapping[str, str] | None = None,
    real_files: Mapping[str, object] | None = None,
) -> Namespace:
    """`tf.contrib.<name>`.

    Args:
        name: The package's name.
        members: The names that it has for certain.
        rest: Given another name in full, returns the module to look for it in.
        folders: The files in each folder of `<name>.python`, which programs imported from too.
            Every folder and file has all the names of the package.
        real_files: Further files of each folder, which are modules of their own.
    """
    path = f"tensorflow.contrib.{name}"

    def find(member: str) -> object:
        source = rest(f"tf.contrib.{name}.{member}") if rest else None
        return getattr(source, member) if hasattr(source, member) else refuse(f"{name}.{member}")

    def view(inner_path: str, own: Mapping[str, object]) -> Namespace:
        return Namespace(f"{path}.python{inner_path}", own, lambda member: getattr(package, member))

    def folder(folder_name: str, files: str) -> Namespace:
        views = {file: view(f".{folder_name}.{file}", {}) for file in files.split()}
        return view(f".{folder_name}", {**views, **(real_files or {})})

    package = Namespace(path, members, find)
    if folders:
        vars(package)["python"] = view("", {key: folder(key, folders[key]) for key in folders})
    return package
