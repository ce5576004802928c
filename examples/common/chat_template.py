"""Turns a conversation into token ids, through the chat template that comes with a model.

A template is a Jinja program from the model's repository. It runs in Jinja's sandbox, where it can
compute text, but cannot reach Python's modules, files or the network.
"""

import datetime
import json
import re
import sys
from typing import Any, NoReturn

from common import extras, hub

jinja2, sandbox = extras.require("jinja2"), extras.require("jinja2.sandbox")

Message = dict[str, str]  # Its "role" and its "content".

_CUT = "\uffff"  # Unicode reserves this code for a program's own use.


class TemplateError(ValueError):
    """The template is broken, or it refuses the conversation."""


class ChatTemplate:
    """The template and the tokenizer of a model, by its name or folder."""

    def __init__(self, model: str) -> None:
        self.tokenizer = hub.tokenizer(model)
        config = hub.settings(model, "tokenizer_config.json")
        if "added_tokens_decoder" not in config:  # An older format.
            config |= hub.settings(model, "special_tokens_map.json")
        self._template = _compile(_source(model, config))
        self._named_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in config.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        added = hub.settings(model, "tokenizer.json").get("added_tokens", [])
        controls = {each["content"] for each in added if each["special"]}
        controls |= set(self._named_tokens.values()) & {each["content"] for each in added}
        self._control_ids = set(map(self.tokenizer.token_to_id, controls))
        any_control = "|".join(map(re.escape, controls)) or _CUT
        self._start_of_control = re.compile(f"(?={any_control}).", re.DOTALL)

    def encode(self, messages: list[Message]) -> list[int]:
        """The ids of the conversation, up to where the model's next answer starts.

        Only the template may write control tokens. Where a message spells one out, the text is cut
        after its first character. The tokenizer reads the parts one by one, and so never sees it.
        """
        marked = [
            each | {"content": self._start_of_control.sub(rf"\g<0>{_CUT}", each["content"])}
            for each in messages
        ]
        parts = self._render(marked, add_generation_prompt=True).split(_CUT)
        return [token for part in parts for token in self._ids(part)]

    def stop_tokens(self) -> set[int]:
        """The control token that the template puts after an answer, and the end of a text."""
        exchange = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": _CUT}]
        _, found, ending = self._render(exchange, add_generation_prompt=False).rpartition(_CUT)
        after_answer = [each for each in self._ids(ending) if found and each in self._control_ids]
        end_of_text = self.tokenizer.token_to_id(self._named_tokens.get("eos_token", _CUT))
        return {*after_answer[:1], end_of_text} - {None}

    def _ids(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def _render(self, messages: list[Message], add_generation_prompt: bool) -> str:
        try:
            return self._template.render(
                self._named_tokens,
                messages=messages,
                add_generation_prompt=add_generation_prompt,
                tools=None,
                documents=None,
            )
        except Exception as error:  # A template can fail in any way that an expression can.
            raise TemplateError(f"the model's chat template failed: {error}") from None


def _source(model: str, config: dict[str, Any]) -> str:
    if file := hub.optional_file(model, "chat_template.jinja"):
        return file.read_text("utf-8-sig")
    source = config.get("chat_template")
    if isinstance(source, list):  # The others are for uses such as calling tools.
        source = {each["name"]: each["template"] for each in source}.get("default")
    if not source:
        sys.exit(
            f"error: {model} has no default chat template, in chat_template.jinja or "
            "tokenizer_config.json. Pass an instruction-tuned model as --model."
        )
    return source


def _compile(source: str) -> Any:
    """The template, with the settings and functions that transformers gives it."""
    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(
        raise_exception=_refuse,
        strftime_now=lambda format: datetime.datetime.now().strftime(format),
        dict=lambda *pairs, **items: dict(*pairs, **items),  # The class has methods that mutate.
        namespace=_Namespace,
    )
    # A `generation` block marks the answers for training. Here it is a plain block.
    source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})", r"\1with", source)
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise TemplateError(f"line {error.lineno} of the chat template: {error.message}") from None


class _Namespace(jinja2.utils.Namespace):
    """Jinja's namespace, on which a template cannot define Python's special attributes."""

    def __getattribute__(self, name: str) -> Any:
        owner = object if name.startswith("__") else jinja2.utils.Namespace
        return owner.__getattribute__(self, name)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Unlike Jinja's own filter, it keeps the order of keys, and does not escape for HTML."""
    layout = {name: options.get(name) for name in ("indent", "separators", "sort_keys")}
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
