"""The contenders of published.py and decoding.py that run in Python.

Each side imports its own libraries, since the two Pythons need not have the other's.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from worker import Works

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS, RANK, LEARNING_RATE = 48, 8, 1e-3
PROMPT = np.random.default_rng(0).integers(1000, 9000, (1, 16))
BATCH = np.random.default_rng(1).integers(1000, 9000, (2, 129))


def generating(bits: str = "") -> Works:
    """Sestet's `generate`, in float32 unless `bits` is given."""
    import sestet as snt

    getter = snt.custom_getters.quantize(int(bits)) if bits else None
    model = snt.nets.from_pretrained(MODEL, custom_getter=getter)
    return {
        "decode": lambda: snt.nets.generate(model, PROMPT, NEW_TOKENS, stop_token=()).numpy()[0]
    }


def streaming() -> Works:
    """Sestet's `stream`, in float32. Each token becomes a Python number as it arrives."""
    import sestet as snt

    model = snt.nets.from_pretrained(MODEL)

    def decode() -> list[float]:
        reply = snt.nets.stream(model, PROMPT, NEW_TOKENS, stop_token=())
        return [tokens.numpy().item() for tokens in reply]

    return {"decode": decode}


def torch_generating() -> Works:
    """The `generate` of transformers, with its default settings."""
    import torch

    model, prompt = _torch_model(), torch.tensor(PROMPT)

    def decode() -> list[float]:
        text = model.generate(prompt, max_new_tokens=NEW_TOKENS, eos_token_id=None)
        return text[0, -NEW_TOKENS:].tolist()

    return {"decode": decode}


def _torch_model() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")


def sestet(adapter: str) -> Works:
    """Sestet's side. Its first training step writes the adapter that both sides start from."""
    import tensorflow as tf

    import sestet as snt

    model = snt.nets.from_pretrained(MODEL)

    @functools.cache
    def training_step() -> Callable[[np.ndarray], tf.Tensor]:
        lora, frozen = snt.custom_getters.lora(RANK), snt.custom_getters.non_trainable
        adapted = snt.adapt(model, {".*/(query|value)/": lora, ...: frozen})
        snt.nets.save_peft(adapted, adapter)
        factors = adapted.trainable_variables
        optimizer = tf.keras.optimizers.Adam(LEARNING_RATE, epsilon=1e-8)

        @tf.function(jit_compile=True)
        def step(ids: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape() as tape:
                logits = adapted(ids[:, :-1], is_training=True)
                losses = tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:], logits)
                loss = tf.reduce_mean(losses)
            optimizer.apply_gradients(zip(tape.gradient(loss, factors), factors, strict=True))
            return loss

        return step

    return {"train": lambda: [float(training_step()(BATCH))]}


def torch(adapter: str) -> Works:
    """The side of transformers and PEFT, with their default settings."""
    import peft
    import torch

    model, ids = _torch_model(), torch.tensor(BATCH)

    @functools.cache
    def trainee() -> tuple[torch.nn.Module, torch.optim.Optimizer]:
        adapted = peft.PeftModel.from_pretrained(model, adapter, is_trainable=True).train()
        factors = [each for each in adapted.parameters() if each.requires_grad]
        return adapted, torch.optim.Adam(factors, LEARNING_RATE)

    def train() -> list[float]:
        adapted, optimizer = trainee()
        logits = adapted(ids[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return [loss.item()]

    return {"train": train}
