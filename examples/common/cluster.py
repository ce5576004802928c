"""Stands in for a cluster's scheduler, by starting workers on this machine.

Call it before TensorFlow has run any op: on Linux the workers are forks of the caller, which saves
each of them importing TensorFlow again.
"""

import contextlib
import functools
import json
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator

from absl import app

RESTART = "Run again to go on from the last checkpoint."

_HOST = "127.0.0.1"
_PROCESSES = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


class WorkerError(Exception):
    """A worker failed."""


def launch(main: Callable[[list[str]], None], local_workers: int) -> None:
    """Runs a program's `main` in that many workers, or with 0 in this process."""
    if not local_workers:
        main(sys.argv[:1])
        return
    try:
        # A worker that is not a fork has yet to parse the flags.
        run_workers(functools.partial(app.run, main, sys.argv), local_workers)
    except WorkerError as error:
        sys.exit(f"error: {error}. {RESTART}")
    except KeyboardInterrupt:
        sys.exit(f"Stopped. {RESTART}")


def run_workers(work: Callable[[], object], count: int) -> None:
    """Calls `work` in `count` processes. None outlives this call.

    Each learns its place from `TF_CONFIG`, or for DTensor from the variables `DTENSOR_*`.

    Raises:
        WorkerError: As soon as one fails, since the others would wait for it.
    """
    with contextlib.ExitStack() as stack:
        addresses = stack.enter_context(reserved_addresses(count))
        workers, together = [], functools.partial(_end_together, work, _PROCESSES.Barrier(count))
        for index, address in enumerate(addresses):
            config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
            workers.append(stack.enter_context(running(together, config)))
            print(f"worker {index}: process {workers[-1].pid} at {address}", flush=True)

        while (codes := [worker.exitcode for worker in workers]) != [0] * count:
            if any(codes):
                failures = [f"worker {i} {_ending(code)}" for i, code in enumerate(codes) if code]
                raise WorkerError(" and ".join(failures))
            time.sleep(0.1)


def _end_together(work: Callable[[], object], all_done: threading.Barrier) -> None:
    """Keeps a worker alive until all are done, since the others would take its exit for a crash."""
    try:
        work()
    except SystemExit as ending:  # `app.run` ends in one.
        if ending.code:
            raise
    all_done.wait()


@contextlib.contextmanager
def reserved_addresses(count: int) -> Iterator[list[str]]:
    """Yields free loopback addresses, and keeps the system from handing them out again."""
    with contextlib.ExitStack() as stack:
        holders = [stack.enter_context(socket.socket()) for _ in range(count)]
        for holder in holders:
            # A server can still take the port, because this socket never listens.
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind((_HOST, 0))
        yield [f"{_HOST}:{holder.getsockname()[1]}" for holder in holders]


@contextlib.contextmanager
def running(work: Callable[[], object], config: dict) -> Iterator[multiprocessing.Process]:
    """Calls `work` in a process whose `TF_CONFIG` is `config`, and ends that with the block."""
    process = _PROCESSES.Process(target=_run_task, args=(work, config))
    process.start()
    try:
        yield process
    finally:
        process.kill()  # TensorFlow takes SIGTERM as a notice of preemption, and carries on.
        process.join()


def _run_task(work: Callable[[], object], config: dict) -> None:
    os.environ.update(TF_CONFIG=json.dumps(config), no_grpc_proxy=_HOST)
    if config["task"]["type"] == "worker":
        jobs, index = ",".join(config["cluster"]["worker"]), str(config["task"]["index"])
        os.environ.update(DTENSOR_JOBS=jobs, DTENSOR_CLIENT_ID=index, DTENSOR_JOB_NAME="worker")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the launcher's to handle.
    threading.Thread(target=_end_with_launcher, daemon=True).start()
    work()


def _end_with_launcher() -> None:
    """Covers a launcher that is killed before it can clean up."""
    multiprocessing.parent_process().join()
    os._exit(1)


def _ending(code: int) -> str:
    return f"exited with status {code}" if code > 0 else f"was ended by signal {-code}"
