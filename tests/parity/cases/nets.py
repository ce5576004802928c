"""Whole networks."""

from tests.parity.pieces import IMAGE, there_and_back, unroll, with_transpose


def define(snt, case):
    def convnet(**kwargs):
        return snt.nets.ConvNet2D([4, 2], [3], [2, 1], [snt.SAME], **kwargs)

    def quantize(is_training):
        def call(m, x):
            out = m(x, is_training=is_training)
            return [out[key] for key in ("quantize", "loss", "perplexity", "encoding_indices")]

        return call

    def tower(**kwargs):
        return dict(
            value_size=4,
            num_heads=2,
            num_layers=2,
            mlp_hidden_sizes=(6,),
            dropout_rate=0.0,
            **kwargs,
        )

    def first(m, x):
        return m(x, is_training=False)[0]

    def chunks(m, xs):
        return unroll(m, xs, is_training=False)[0]

    case("convnet", convnet, [IMAGE])
    case(
        "convnet_batch_norm",
        lambda: convnet(normalization_ctor=snt.BatchNormV2),
        [IMAGE],
        lambda m, x: m(x, is_training=True),
    )
    case("convnet_and_back", lambda: with_transpose(convnet()), [IMAGE], there_and_back)
    case(
        "convnet_transpose",
        lambda: snt.nets.ConvNet2DTranspose([4, 2], [(14, 12), (14, 12)], [3], [2, 1], [snt.SAME]),
        [IMAGE],
    )
    case(
        "alexnet_mini",
        snt.nets.AlexNetMini,
        [(1, 18, 18, 3)],
        lambda m, x: m(x, is_training=False),
        gradients=False,
    )
    case("dilation", lambda: snt.nets.Dilation(3), [(1, 8, 8, 3)])
    case("vector_quantizer", lambda: snt.nets.VectorQuantizer(3, 8, 0.25), [IMAGE], quantize(True))
    case(
        "vector_quantizer_ema",
        lambda: snt.nets.VectorQuantizerEMA(3, 8, 0.25, 0.9),
        [IMAGE],
        quantize(False),
    )
    case("transformer_tower", lambda: snt.nets.TransformerTower(**tower()), [(2, 5, 8)], first)
    case(
        "transformer_tower_projected",
        lambda: snt.nets.TransformerTower(**tower(causal=False, output_size=3)),
        [(2, 5, 8)],
        first,
    )
    case("transformer_xl", lambda: snt.nets.TransformerXL(tower(), 4, 2), [(3, 2, 2, 8)], chunks)
    case(
        "compressive_transformer",
        lambda: snt.nets.CompressiveTransformer(tower(), 2, 2, 2),
        [(4, 2, 2, 8)],
        chunks,
    )
