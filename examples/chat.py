"""Chats in the terminal with an instruction-tuned model, and prints each answer as it is written.

Each line of input is one message. Ctrl-C stops an answer, and Ctrl-D ends the chat.
`--adapter` takes a LoRA adapter in PEFT's format, such as finetune_text.py writes.
"""

import contextlib
import os
import re
import sys

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from absl import app, flags, logging

import sestet as snt
from common import hub
from common.chat_template import ChatTemplate, Message

with contextlib.suppress(ImportError):
    import readline  # noqa: F401  It gives `input` the arrow keys and a history.

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

MODEL = flags.DEFINE_string(
    "model", None, f"A name or folder. By default the adapter's base model, or {DEFAULT_MODEL}."
)
ADAPTER = flags.DEFINE_string("adapter", None, "The name or folder of an adapter for the model.")
BITS = flags.DEFINE_enum("bits", None, ["8", "4"], "Stores the weights as integers of this size.")
SYSTEM = flags.DEFINE_string("system", None, "The system prompt. By default, the template's own.")
TEMPERATURE = flags.DEFINE_float("temperature", 0.3, "0 takes the likeliest token.", lower_bound=0)
MAX_TOKENS = flags.DEFINE_integer("max_tokens", 256, "Most tokens in an answer.", lower_bound=1)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the answers.", lower_bound=0, upper_bound=2**31 - 1)

# With these, text could move the cursor, send commands to the terminal, or turn a line around.
CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text, with each control character spelled out as Python does."""
    return CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def note(text: str) -> None:
    """Tells the user something that is no part of the conversation."""
    print(f"[{text}]", file=sys.stderr, flush=True)


class Chat:
    """A model, the conversation so far, and the cache of what the model has read of it."""

    def __init__(self, name: str) -> None:
        self.template = ChatTemplate(name)
        self.system = [] if SYSTEM.value is None else [{"role": "system", "content": SYSTEM.value}]
        self.history: list[Message] = []
        self.cache, self.turn = None, 0
        # A template may refuse a system prompt. Find that out before the weights are loaded.
        self.template.encode([*self.system, {"role": "user", "content": "Hello"}])

        note(f"Loading {printable(name)}. The first few answers wait for XLA to compile.")
        getter = snt.custom_getters.quantize(int(BITS.value)) if BITS.value else None
        model = snt.nets.from_pretrained(name, custom_getter=getter)
        if not isinstance(model, snt.nets.GPT2 | snt.nets.Llama):
            raise ValueError(f"{name} does not continue text. Pass another --model.")
        self.model = snt.nets.from_peft(model, ADAPTER.value) if ADAPTER.value else model
        self.stop_tokens = sorted({*model.stop_tokens, *self.template.stop_tokens()})
        # Rotary positions have no end, but a model writes nonsense beyond those it was trained on.
        trained = hub.settings(name, "config.json").get("max_position_embeddings", sys.maxsize)
        self.positions = getattr(model, "max_positions", trained)

    def answer(self, text: str) -> None:
        """Prints the answer to a message, and adds both to the history."""
        messages = [*self.history, {"role": "user", "content": text}]
        ids = self.template.encode(self.system + messages)
        room = min(MAX_TOKENS.value, self.positions // 4)
        while len(ids) + room > self.positions and len(messages) > 1:
            del messages[:2]
            ids = self.template.encode(self.system + messages)
        if len(ids) >= self.positions:
            note(f"Not sent: that makes {len(ids)} tokens, and the model reads {self.positions}.")
            return
        if len(messages) <= len(self.history):
            note(f"The model reads {self.positions} tokens, so it forgets the oldest messages.")

        # The prompt is the whole conversation, but the model reads only what the cache lacks.
        self.turn += 1
        reply = snt.nets.stream(
            self.model,
            [ids],
            min(MAX_TOKENS.value, self.positions - len(ids)),
            temperature=TEMPERATURE.value,
            min_p=0.05,
            seed=[SEED.value, self.turn],
            stop_token=self.stop_tokens,
            cache=self.cache,
        )
        decode, pieces, ending = hub.decoder(self.template.tokenizer), [], None
        try:
            for tokens in reply:
                if (token := int(tokens[0])) in self.stop_tokens:
                    break
                pieces.append(decode(token) or "")
                print(printable(pieces[-1]), end="", flush=True)
            else:
                ending = "The answer has reached --max_tokens, or the model's last position."
        except KeyboardInterrupt:
            ending = "Stopped."
        self.history = [*messages, {"role": "assistant", "content": "".join(pieces)}]
        self.cache = reply.cache
        print(flush=True)
        if ending:
            note(ending)


def model_name() -> str:
    """The model that the flags ask for. An adapter knows which one it was trained on."""
    adapter = {}
    if ADAPTER.value:
        hub.file(ADAPTER.value, "adapter_config.json")  # This fails now, and not after a long wait.
        adapter = hub.settings(ADAPTER.value, "adapter_config.json")
    return MODEL.value or adapter.get("base_model_name_or_path") or DEFAULT_MODEL


def run(chat: Chat) -> None:
    """Answers each line until the input ends."""
    is_terminal = sys.stdin.isatty()
    while True:
        try:
            if text := input("\n> " if is_terminal else "").strip():
                chat.answer(text)
        except KeyboardInterrupt:
            print()
            note("Ctrl-D ends the chat.")
        except EOFError:
            print(end="\n" if is_terminal else "")
            return


def main(argv: list[str]) -> None:
    """Runs the program."""
    if len(argv) > 1:
        raise app.UsageError(f"unexpected argument {argv[1]!r}")
    logging.set_verbosity(logging.WARNING)
    for stream in sys.stdin, sys.stdout:
        stream.reconfigure(errors="replace")  # The terminal's encoding may lack some characters.
    try:
        run(Chat(model_name()))
    except (OSError, ValueError, snt.NotSupportedError) as error:
        sys.exit(f"error: {printable(str(error))}")
    except KeyboardInterrupt:
        sys.exit("Stopped.")


if __name__ == "__main__":
    app.run(main)
