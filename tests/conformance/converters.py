"""Converting a function with each converter's default settings, and running what comes out.

Each converter takes a `tf.function` with an input signature, and the module that it calls. It
returns a function from a list of arrays to a list of arrays.
"""

import tempfile

import tensorflow as tf


def litert(function, module):
    from ai_edge_litert.interpreter import Interpreter

    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder, signatures=function)
        content = tf.lite.TFLiteConverter.from_saved_model(folder).convert()
    runner = Interpreter(model_content=content).get_signature_runner()

    def run(inputs):
        outputs = runner(**_by_name(function, inputs))
        return [outputs[f"output_{i}"] for i in range(len(outputs))]

    return run


def onnx(function, module):
    import onnxruntime
    import tf2onnx

    proto, _ = tf2onnx.convert.from_function(function, function.input_signature)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    return lambda inputs: session.run(None, _by_name(function, inputs))


def _by_name(function, inputs):
    return dict(zip((spec.name for spec in function.input_signature), inputs, strict=True))


def converted(converter, entry, module):
    """The entry's call of `module` in the runtime of this name, for any batch size and length."""
    specs = entry.specs(batch_size=None)
    specs = [tf.TensorSpec.from_spec(spec, f"input_{i}") for i, spec in enumerate(specs)]

    @tf.function(input_signature=specs)
    def predict(*inputs):
        return entry.outputs(module, inputs)

    return {"litert": litert, "onnx": onnx}[converter](predict, module)
