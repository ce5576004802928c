"""Every option of the transformers, and their building blocks."""

import importlib

import tensorflow.compat.v1 as tf

from tests.parity.pieces import unroll

# Graphs are slow to build, so options that only change the arithmetic run eagerly alone.
IN_A_GRAPH_TOO = {
    "attention_state",
    "condition",
    "equal_window",
    "xl_flat",
    "compressive_single_steps",
    "attention_absolute",
    "autoencoder_loss",
    "dilated",
    "functions",
}
CHUNK, MEMORY = (2, 4, 4), (2, 3, 4)


def config(**options):
    small = {"value_size": 2, "num_heads": 2, "num_layers": 1, "mlp_hidden_sizes": (3,)}
    return {**small, "dropout_rate": 0.0, **options}


def block(snt, file, name):
    """An unexported name: Sonnet has them all in one file."""
    if snt.__name__ == "sonnet":
        return getattr(importlib.import_module("sonnet.python.modules.nets.transformer"), name)
    return getattr(importlib.import_module(f"sestet.nets.transformer.{file}"), name)


def define(snt, case):
    def add(name, *args, modes=None):
        usual = ["graph", "eager"] if name in IN_A_GRAPH_TOO else ["eager"]
        case(name, *args, modes=modes or usual)

    for group in (towers, cores, blocks):
        group(snt, add)


def towers(snt, case):
    def tower(title, inputs=(CHUNK,), call=lambda m, x: m(x)[0], **options):
        case(title, lambda: snt.nets.TransformerTower(**config(**options)), list(inputs), call)

    tower("attention_state", call=lambda m, x: m(x), key_size=3, clamp_time_range=2)
    tower("not_training", call=lambda m, x: m(x, is_training=False)[0], dropout_rate=0.5)
    tower("norm_output", layer_norm="output", mlp_hidden_sizes=())
    tower("norm_both", layer_norm="both", mlp_hidden_sizes=(3, 5))
    tower("norm_none", layer_norm=None, shared_attention=True, name="named")
    tower("condition", [(2, 4, 3), (2, 1)], lambda m, x, c: m(x, condition=c)[0])
    for name, options in [
        ("equal_window", {"same_attention_length": True}),
        ("not_causal", {"causal": False, "same_attention_length": True}),
    ]:
        tower(name, [CHUNK, MEMORY], lambda m, x, memory: m(x, [memory])[0], **options)


def cores(snt, case):
    def xl(*args, **options):
        return lambda: snt.nets.TransformerXL(config(**options), *args)

    def compressive(*args, **options):
        return lambda: snt.nets.CompressiveTransformer(config(), *args, **options)

    case("xl_flat", xl(2, 0, output_size=3, name="named"), [(2, 2, 5)], unroll)
    case("xl_short_memory", xl(1, 3), [(2, 2, 3, 5)], unroll)
    case("compressive_single_steps", compressive(0, 2, 2), [(3, 2, 5)], unroll)
    case("compressive_uneven", compressive(3, 2, 2), [(2, 2, 3, 5)], unroll)
    pool = {"compression_ctor": block(snt, "compressors", "PoolCompressor")}
    case("compressive_average", compressive(4, 2, 3, **pool), [(1, 2, 4, 5)], unroll)
    pool = {**pool, "compression_config": {"pooling": "MAX", "kernel_size": 1}}
    case("compressive_max", compressive(5, 2, 3, **pool), [(1, 2, 5, 5)], unroll)

    def collected(core, xs):
        unroll(core, xs)
        stats = tf.get_collection("stats_export")[-1]
        losses = tf.get_collection("auxiliary_losses")
        return tf.stop_gradient(tf.stack(losses + [stats[key] for key in sorted(stats)]))

    # Sonnet's compression loss also trains the attention, so only its value is compared.
    case(
        "compressive_stats",
        lambda: snt.nets.CompressiveTransformer(config(num_layers=2), 8, 7, 6, export_stats=True),
        [(1, 2, 8, 5)],
        collected,
        modes=["graph"],
    )


def blocks(snt, case):
    attention = block(snt, "attention", "MultiheadAttention")
    conv = block(snt, "compressors", "ConvCompressor")

    def absolute():
        encodings = tf.reshape(tf.sin(tf.range(28.0)), [1, 7, 4]), tf.ones([1, 2, 5])
        mask = tf.range(7.0)
        return attention(3, 2, 2, mask, False, encodings, init_std=1.0)

    case(
        "attention_absolute",
        absolute,
        [CHUNK, (2, 2, 5), MEMORY],
        lambda m, x, queries, memory: m(x, queries, memory),
    )

    def compress(pair, x, memory):
        return pair[1](memory, pair[0](x)[1], pair[0])

    def with_attention(**options):
        return lambda: (attention(2, 2, 2), conv(2, 3, 6, **options))

    case("autoencoder_loss", with_attention(loss="ae", kernel_size=1), [CHUNK, (2, 8, 4)], compress)

    def without_gradient(*args):
        compressed, loss = compress(*args)
        return compressed, tf.stop_gradient(loss)

    case("dilated", with_attention(dilation_rates=[1, 2]), [CHUNK, (2, 8, 4)], without_gradient)

    encodings = block(snt, "positions", "get_position_encodings")
    case(
        "functions",
        lambda: (),
        [(1, 2, 3, 5)],
        lambda _, x: (
            snt.nets.future_mask(3, tf.float32),
            encodings(5, 6, 3, max_timescale=50.0),
            block(snt, "positions", "rel_shift")(x),
            block(snt, "attention", "simple_attention")(x, x, x),
        ),
    )


def define_misuses(snt, misuse):
    def tower(x=None, state=None, condition=None, **options):
        x = tf.zeros(CHUNK) if x is None else x
        return snt.nets.TransformerTower(**config(**options))(x, state, condition)

    def xl(x, state=(MEMORY,), chunk_size=4, dtype=tf.float32, **options):
        state = state and [tf.zeros(shape, dtype) for shape in state]
        return snt.nets.TransformerXL(config(**options), 3, chunk_size)(x, state)

    misuse("tower_rank_2", lambda: tower(tf.zeros([2, 4])))
    misuse("tower_rank_4", lambda: tower(tf.zeros([2, 4, 4, 1])))
    misuse("tower_width", lambda: tower(tf.zeros([2, 4, 6])))
    misuse("tower_unknown_width", lambda: tower(tf.placeholder(tf.float32, [2, 4, None])))
    misuse("tower_odd_width", lambda: tower(tf.zeros([2, 4, 3]), value_size=3, num_heads=1))
    misuse("tower_integers", lambda: tower(tf.zeros(CHUNK, tf.int32)))
    misuse("tower_no_heads", lambda: tower(num_heads=0))
    misuse("tower_dropout_1", lambda: tower(dropout_rate=1.0))
    misuse("tower_dropout_none", lambda: tower(dropout_rate=None))
    misuse("tower_one_mlp_size", lambda: tower(mlp_hidden_sizes=3))
    misuse("tower_short_state", lambda: tower(state=[tf.zeros(MEMORY)], num_layers=2))
    misuse("tower_condition_rank", lambda: tower(condition=tf.zeros(CHUNK)))
    misuse("tower_not_called", lambda: snt.nets.TransformerTower(2, 2, 1).attention_module(0))
    misuse("mask_of_integers", lambda: snt.nets.future_mask(3, tf.int32))
    misuse("xl_missing_key", lambda: snt.nets.TransformerXL({}, 3, 4))
    misuse("xl_unknown_key", lambda: xl(tf.zeros(CHUNK), depth=2))
    misuse("xl_negative_memory", lambda: snt.nets.TransformerXL(config(), -1, 4).state_size)
    misuse("xl_no_state", lambda: xl(tf.zeros(CHUNK), None))
    misuse("xl_rank_1", lambda: xl(tf.zeros([2])))
    misuse("xl_rank_4", lambda: xl(tf.zeros([2, 4, 4, 1])))
    misuse("xl_integers", lambda: xl(tf.zeros(CHUNK, tf.int32)))
    misuse("xl_flat_given_chunk", lambda: xl(tf.zeros(CHUNK), chunk_size=0))
    misuse("xl_state_width", lambda: xl(tf.zeros(CHUNK), [(2, 3, 6)]))
    misuse("xl_state_dtype", lambda: xl(tf.zeros(CHUNK), dtype=tf.float64))

    def compressive(*args, **options):
        core = snt.nets.CompressiveTransformer(config(), 4, 3, 2, *args, **options)
        return core(tf.zeros(CHUNK), core.initial_state(2))

    pool = block(snt, "compressors", "PoolCompressor")
    misuse("unknown_loss", lambda: compressive(compression_config={"loss": "l1"}))
    misuse("kernel_too_long", lambda: compressive(compression_config={"kernel_size": 6}))
    misuse("unknown_pooling", lambda: pool(pooling="SUM")(tf.zeros(CHUNK)))
    attention = block(snt, "attention", "MultiheadAttention")
    misuse("no_positions", lambda: attention(2, 2, 2, use_relative_positions=True)(tf.zeros(CHUNK)))
