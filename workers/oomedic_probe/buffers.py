"""Knows which objects own memory, how much, and what an autograd graph keeps."""

from __future__ import annotations

import contextlib
import mmap
import sys
from collections.abc import Iterator
from typing import Any

_MOST_GRAPH_NODES = 200_000


class Buffers:
    """Counts each piece of memory once, for the first object that is asked about."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._tensor: Any = getattr(sys.modules.get("torch"), "Tensor", ())
        self._array: Any = getattr(sys.modules.get("numpy"), "ndarray", ())
        on_host = (self._array, mmap.mmap, bytearray) if device == "cpu" else ()
        self._kinds = (self._tensor, on_host)
        self._known: dict[type, bool] = {}
        self._counted: set[int] = set()
        self._nodes: set[Any] = set()

    def is_buffer(self, kind: type) -> bool:
        if (known := self._known.get(kind)) is None:
            known = self._known[kind] = issubclass(kind, self._kinds)
        return known

    def own_bytes(self, buffer: Any) -> tuple[int, bool]:
        """Returns the bytes that it keeps alive, and whether it is a small view of them."""
        with contextlib.suppress(Exception):  # A sparse tensor, or a mapping that is closed.
            identity, whole, part = self._measure(buffer)
            if identity not in self._counted:
                self._counted.add(identity)
                return whole, part < whole / 2
        return 0, False

    def graph_bytes(self, buffer: Any) -> int:
        """Returns the bytes that wait in its graph for a backward pass."""
        if not isinstance(buffer, self._tensor):
            return 0
        total, nodes = 0, [buffer.grad_fn]
        while nodes and len(self._nodes) < _MOST_GRAPH_NODES:
            if (node := nodes.pop()) is not None and node not in self._nodes:
                self._nodes.add(node)
                nodes += [following for following, _ in node.next_functions]
                total += sum(self.own_bytes(saved)[0] for saved in _saved(node))
        return total

    def _measure(self, buffer: Any) -> tuple[int, int, int]:
        if isinstance(buffer, self._tensor):
            storage = buffer.untyped_storage()
            whole = storage.nbytes() if storage.device.type == self._device else 0
            return storage._cdata, whole, buffer.numel() * buffer.element_size()
        if isinstance(buffer, self._array):
            base = buffer.base if isinstance(buffer.base, self._array) else buffer
            return id(base), base.nbytes, buffer.nbytes
        return id(buffer), len(buffer), len(buffer)


def _saved(node: Any) -> Iterator[Any]:
    """Reads the raw form: unpacking a checkpoint's tensor would run its layer again."""
    for name in dir(type(node)):
        if name.startswith("_raw_saved_"):
            with contextlib.suppress(RuntimeError):  # A backward pass has freed it.
                saved = getattr(node, name)
                for each in saved if isinstance(saved, (list, tuple)) else [saved]:
                    yield getattr(each, "data", None)
