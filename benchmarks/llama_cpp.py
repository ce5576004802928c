"""llama.cpp as a contender: its server on loopback, which keeps the model loaded between turns."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from absl import flags

from processes import Contender
from published_sides import MODEL, NEW_TOKENS, PROMPT

FOLDER = flags.DEFINE_string(
    "llama_cpp", None, "A folder that has llama-server and llama-quantize, for llama.cpp's rows."
)
_GREEDY = {
    "prompt": PROMPT[0].tolist(),
    "n_predict": NEW_TOKENS,
    "samplers": ["top_k"],
    "top_k": 1,
    "ignore_eos": True,
    "cache_prompt": False,  # Like the other contenders, it reads the prompt in each turn.
    "return_tokens": True,
}


@contextlib.contextmanager
def started(folder: str) -> Iterator[tuple[Contender, Contender]]:
    """Contenders that decode in float32 and in Q8_0, with as many threads as TensorFlow takes."""
    import gguf_files  # Only these rows need the `gguf` package.

    with tempfile.TemporaryDirectory() as files:
        floats, integers = Path(files, "float32.gguf"), Path(files, "q8_0.gguf")
        gguf_files.write(MODEL, floats)
        quantize = [Path(folder, "llama-quantize"), floats, integers, "Q8_0"]
        subprocess.run(quantize, check=True, capture_output=True)
        with _server(folder, floats) as first, _server(folder, integers) as second:
            yield first, second


@contextlib.contextmanager
def _server(folder: str, model: Path) -> Iterator[Contender]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        host, port = unused.getsockname()
    threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    options = f"--host {host} --port {port} --threads {threads} --parallel 1 --cache-ram 0"
    command = [Path(folder, "llama-server"), "--model", model, "--verbosity", "1", *options.split()]

    def request(method: str, path: str, body: str | None = None) -> dict[str, list[float]]:
        with contextlib.closing(http.client.HTTPConnection(host, port, timeout=600)) as connection:
            connection.request(method, path, body)
            reply = connection.getresponse()
            if reply.status != http.client.OK:
                raise ConnectionError(f"llama-server answered {path} with {reply.read()!r}.")
            return json.load(reply)

    def decode(work: str, repeats: int) -> tuple[float, list[float]]:
        start = time.perf_counter()
        for _ in range(repeats):
            tokens = request("POST", "/completion", json.dumps(_GREEDY))["tokens"]
        return (time.perf_counter() - start) / repeats, tokens

    with subprocess.Popen(command) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(ConnectionError):  # It is still loading the model.
                    request("GET", "/health")
                    break
                time.sleep(0.1)
            else:
                raise RuntimeError(f"{command[0]} ended before it had loaded {model.name}.")
            yield decode
        finally:
            process.terminate()
