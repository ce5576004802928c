"""The two contenders of published.py.

Each side imports its own libraries, since the two Pythons need not have the other's.
"""

import functools
from collections.abc import Callable

import numpy as np

from worker import Works

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS, RANK, LEARNING_RATE = 48, 8, 1e-3
PROMPT = np.random.default_rng(0).integers(1000, 9000, (1, 16))
BATCH = np.random.default_rng(1).integers(1000, 9000, (2, 129))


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

    return {
        "decode": lambda: (
            snt.nets.generate(model, PROMPT, NEW_TOKENS, stop_token=())[0].numpy().tolist()
        ),
        "train": lambda: [float(training_step()(BATCH))],
    }


def torch(adapter: str) -> Works:
    """The side of transformers and PEFT, with their default settings."""
    import peft
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    prompt, ids = torch.tensor(PROMPT), torch.tensor(BATCH)

    @functools.cache
    def trainee() -> tuple[torch.nn.Module, torch.optim.Optimizer]:
        adapted = peft.PeftModel.from_pretrained(model, adapter, is_trainable=True).train()
        factors = [each for each in adapted.parameters() if each.requires_grad]
        return adapted, torch.optim.Adam(factors, LEARNING_RATE)

    def decode() -> list[float]:
        text = model.generate(prompt, max_new_tokens=NEW_TOKENS, eos_token_id=None)
        return text[0, -NEW_TOKENS:].tolist()

    def train() -> list[float]:
        adapted, optimizer = trainee()
        logits = adapted(ids[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return [loss.item()]

    return {"decode": decode, "train": train}
