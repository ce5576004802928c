"""examples/chat.py and its templates, with tiny models and a tokenizer of single characters."""

import datetime
import importlib
import io
import json
import sys

import numpy as np
import pytest
from absl import flags
from hypothesis import given, settings
from hypothesis import strategies as st

import sestet as snt
from common import chat_template
from common.chat_template import ChatTemplate, TemplateError
from tests.published.support import RECORDED, change_tensors, copy

CONTROLS = ["<u>", "<a>", "<e>", "<s>"]  # User, assistant, end of a turn, and system.
TOKENS = [*CONTROLS, "<0xC3>", "<0xA9>", *"?\x1b\n <>{}*7aehiostubcdlmnr"]
TEMPLATE = (
    "{% for m in messages %}{{ '<' + m.role[0] + '>' + m.content + '<e>' }}{% endfor %}"
    "{% if add_generation_prompt %}<a>{% endif %}"
)


def add_chat_files(folder, **config):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    vocabulary = {token: i for i, token in enumerate(TOKENS)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": token, "special": True} | flags for i, token in enumerate(CONTROLS)
        ],
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "unk_token": "?"},
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE} | config))
    return str(folder)


def ids_of(*parts):
    """A part is a control token, or plain text."""
    return [TOKENS.index(x) for part in parts for x in ([part] if part in CONTROLS else part)]


def user(text):
    return [{"role": "user", "content": text}]


def parrot(folder, answer):
    """A Llama that sees only the last token, and always writes these tokens after `<a>`."""
    chain = [TOKENS.index(token) for token in ["<a>", *answer]]

    def change(tensors):
        tensors = {name: np.ones_like(x) * ("norm" in name) for name, x in tensors.items()}
        tensors["model.embed_tokens.weight"][chain[:-1]] = np.eye(8)[: len(answer)]
        tensors["lm_head.weight"][chain[1:]] = 9 * np.eye(8)[: len(answer)]
        return tensors

    return add_chat_files(change_tensors(copy("llama_linear", folder), change))


@pytest.fixture
def chat(run_example, monkeypatch):
    known_flags = set(flags.FLAGS)

    def run(lines, *options):
        flags.FLAGS.remove_flag_values(set(flags.FLAGS) - known_flags)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines), "utf-8"))
        return run_example("chat", *options)

    return run


@pytest.fixture
def calls(monkeypatch):
    """The model, prompt, given cache and reply of each call of `stream`."""
    found, stream = [], snt.nets.stream

    def spy(model, prompts, n, **options):
        reply = stream(model, prompts, n, **options)
        found.append({"model": model, "ids": prompts[0], "cache": options["cache"], "reply": reply})
        return reply

    monkeypatch.setattr(snt.nets, "stream", spy)
    return found


def test_what_the_user_types_stays_text(tmp_path):
    template = ChatTemplate(add_chat_files(tmp_path))

    @settings(max_examples=50, derandomize=True, database=None, deadline=None)
    @given(st.lists(st.sampled_from([*CONTROLS, *"<>e \n", "{{ 7*7 }}"])).map("".join))
    def check(text):
        assert template.encode(user(text)) == ids_of("<u>", *text, "<e>", "<a>")

    check()


def test_a_template_gets_what_published_templates_expect(tmp_path):
    source = """\
  {% set count = namespace(n=0) %}
  {% for m in messages * 3 %}
    {% if loop.index > 2 %}{% break %}{% endif %}
    {% set count.n = count.n + 1 %}
  {% endfor %}
{% generation %}{{ bos_token }}{{ eos_token }}{% endgeneration %}
{{ 'a' * count.n }}{{ 'b' if tools is none }}
{{- 'c' if dict(b='<é', a=1) | tojson == '{"b": "<é", "a": 1}' }}
{{- 'd' if strftime_now('%Y') | int >= YEAR }}
""".replace("YEAR", str(datetime.date.today().year))
    tokens = {"bos_token": "<s>", "eos_token": {"content": "<e>"}, "pad_token": None}
    template = ChatTemplate(add_chat_files(tmp_path, chat_template=source, **tokens))
    assert template.encode(user("hi")) == ids_of("<s>", "<e>", "aabcd")


def test_the_template_is_found_in_each_place(tmp_path):
    named = [{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}]
    folder = add_chat_files(tmp_path, chat_template=named)
    assert ChatTemplate(folder).encode([]) == ids_of("b")
    (tmp_path / "chat_template.jinja").write_bytes("c\r\n{{ eos_token }}\r\n".encode("utf-8-sig"))
    (tmp_path / "special_tokens_map.json").write_text('{"eos_token": "<e>"}')
    assert ChatTemplate(folder).encode([]) == ids_of("c\n", "<e>")


def test_an_answer_stops_at_the_end_of_a_turn_or_of_a_text(tmp_path):
    assert ChatTemplate(add_chat_files(tmp_path)).stop_tokens() == {2}
    assert ChatTemplate(add_chat_files(tmp_path, eos_token="<s>")).stop_tokens() == {2, 3}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ raise_exception('No system role.') }}", "No system role"),
        ("{{ raise_exception.__globals__.sys }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ dict.clear(messages[0]) }}", "no attribute 'clear'"),
        ("{% include 'tokenizer.json' %}", "no loader"),
        ("\n{% if %}", "line 2"),
    ],
)
def test_a_template_that_fails_or_leaves_the_sandbox_is_reported(tmp_path, source, message):
    with pytest.raises(TemplateError, match=message):
        ChatTemplate(add_chat_files(tmp_path, chat_template=source)).encode(user("hi"))


def test_a_template_cannot_define_special_methods(tmp_path):
    source = "{{ 'a' if namespace(__html__=dict) is escaped else 'b' }}"
    assert ChatTemplate(add_chat_files(tmp_path, chat_template=source)).encode([]) == ids_of("b")


def test_without_jinja_it_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    monkeypatch.delitem(sys.modules, chat_template.__name__)
    with pytest.raises(SystemExit, match=r"needs jinja2.*pip install"):
        importlib.import_module(chat_template.__name__)


def test_mistakes_get_one_line(chat, tmp_path):
    with pytest.raises(SystemExit, match=r"no default chat template.*instruction-tuned"):
        chat(b"", "--model", add_chat_files(tmp_path, chat_template=None))
    refusing = add_chat_files(tmp_path, chat_template="{{ raise_exception('No\x1b[2J') }}")
    with pytest.raises(SystemExit, match=r"template failed: No\\x1b\[2J$"):
        chat(b"", "--model", refusing)
    with pytest.raises(SystemExit, match="does not continue text"):
        chat(b"", "--model", add_chat_files(copy("bert", tmp_path / "bert")))
    with pytest.raises(SystemExit, match=r"has no adapter_config\.json"):
        chat(b"", "--adapter=bert")


def test_it_prints_whole_characters_and_no_control_characters(chat, calls, tmp_path):
    model = parrot(tmp_path / "model", ["h", "<0xC3>", "<0xA9>", "\x1b", "\n", "i", "<e>"])
    result = chat(b"hi\r\n\n \n\xffa", "--model", model, "--system=be")
    assert result.out == "hé\\x1b\ni\n" * 2
    first = ids_of("<s>", "be", "<e>", "<u>", "hi", "<e>", "<a>")
    second = ids_of("h?\x1b\ni", "<e>", "<u>", "?a", "<e>", "<a>")
    assert [call["ids"] for call in calls] == [first, first + second]
    assert calls[0]["cache"] is None
    assert calls[1]["cache"] is not None


def test_ctrl_c_stops_an_answer_and_the_chat_goes_on(chat, calls, tmp_path, monkeypatch):
    model, write, presses = parrot(tmp_path / "model", [*"hist", "<e>"]), sys.stdout.write, ["i"]

    def write_and_press(text):
        write(text)
        if text in presses:
            presses.clear()
            raise KeyboardInterrupt

    monkeypatch.setattr(sys.stdout, "write", write_and_press)
    result = chat(b"a\nb\n", "--model", model)
    assert result.out == "hi\nhist\n"
    assert "Stopped" in result.err
    assert calls[1]["ids"] == ids_of(
        "<u>", "a", "<e>", "<a>", "hi", "<e>", "<u>", "b", "<e>", "<a>"
    )


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_long_conversation_forgets_its_oldest_messages(chat, calls, tmp_path, name):
    limit = {"max_position_embeddings": 24} if name == "llama" else {}
    model = add_chat_files(copy(name, tmp_path / "model", **limit))
    lines = b"a\n" + b"b" * 30 + b"\nccccccccc\n" + b"d" * 17
    result = chat(lines, "--model", model, "--system=s", "--max_tokens=6")
    assert "Not sent: that makes 36 tokens, and the model reads 24" in result.err
    assert "forgets the oldest" in result.err
    assert [call["ids"] for call in calls] == [
        ids_of("<s>", "s", "<e>", "<u>", text, "<e>", "<a>") for text in ("a", "c" * 9, "d" * 17)
    ]


@pytest.mark.parametrize("bits", [None, 8, 4])
def test_each_turn_is_what_the_adapted_model_writes_without_a_cache(chat, calls, tmp_path, bits):
    folder = add_chat_files(copy("llama", tmp_path / "model"))
    copy("llama_lora", tmp_path / "adapter", base_model_name_or_path=folder)
    options = ["--adapter=adapter", "--temperature=0", "--max_tokens=8"]
    result = chat(b"hello\nthere\n", *options, *([f"--bits={bits}"] if bits else []))

    base = snt.nets.from_pretrained(
        folder, custom_getter=bits and snt.custom_getters.quantize(bits)
    )
    adapted, prompts = snt.nets.from_peft(base, RECORDED / "llama_lora"), [x["ids"] for x in calls]
    np.testing.assert_allclose(calls[0]["model"](prompts[:1]), adapted(prompts[:1]), atol=1e-5)
    rows = snt.nets.generate(adapted, prompts, 8, stop_token=2).numpy()
    answers = map(ChatTemplate(folder).tokenizer.decode, rows.tolist())
    assert result.out == "".join(each.replace("\x1b", "\\x1b") + "\n" for each in answers)


def test_the_seed_decides_the_answers(chat, tmp_path):
    options = ["--model", add_chat_files(copy("llama", tmp_path / "model")), "--temperature=5"]
    first, again, other = (chat(b"a\nb", *options, f"--seed={seed}").out for seed in (1, 1, 2))
    assert first == again != other
