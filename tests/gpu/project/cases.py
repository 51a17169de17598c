"""Tests that run out of memory, each for its own reason. Copied into a repository as test_it.py."""

# ruff: noqa: F401 (tests that are added to this file use these too)
import os
import subprocess
import sys
import time

import pytest
import torch
from engine import LLM, capacity, fragment, free_during_a_host_callback, take, take_outside_torch


def serve_requests(count):
    """Starts a server that leaks with each request, and returns when it has answered them."""
    command = [sys.executable, "engine.py", "--serve"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    server = subprocess.Popen(command, **pipes, start_new_session=True)
    server.stdout.readline()
    for _ in range(count):
        server.stdin.write(b"request\n")
        server.stdout.readline()
    return server


def test_small():
    take(0.001)


def test_greedy():
    LLM(0.3, gpu_memory_utilization=0.95).generate(scratch=0.11)


def test_leak():
    LLM(0.3, gpu_memory_utilization=0.9).generate(scratch=0.01, plan=0.0024)


def test_fragmentation():
    fragment()


def test_child():
    subprocess.run([sys.executable, "engine.py", "--gpu-memory-utilization", "0.95"], check=True)


def test_crowded():
    take(0.6)
