"""When freed memory goes back to the system."""

import mmap
import sys

import pytest

from sestet.transforms import heap


@pytest.mark.parametrize(
    ("sizes", "released_at"),
    [
        ([50, 55, 60, 52, 60], []),
        ([50, 61, 70, 72], [61, 72]),  # A release that frees nothing is not tried again at once.
        ([50, 20, 31], [31]),
    ],
)
def test_memory_is_released_only_after_the_process_has_grown(monkeypatch, sizes, released_at):
    watch, so_far, releases = heap.Watch(), [], []
    monkeypatch.setattr(heap, "_SLACK", 10)
    monkeypatch.setattr(heap, "_resident_bytes", lambda: so_far[-1])
    monkeypatch.setattr(heap, "release", lambda: releases.append(so_far[-1]))
    for size in sizes:
        so_far.append(size)
        watch.release_if_grown()
    assert releases == released_at


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_the_size_of_the_process_counts_only_memory_in_use():
    size, before = 1 << 26, heap._resident_bytes()
    with mmap.mmap(-1, size) as block:
        assert heap._resident_bytes() - before < size / 2
        for index in range(0, size, mmap.PAGESIZE):
            block[index] = 1
        assert heap._resident_bytes() - before > size / 2
