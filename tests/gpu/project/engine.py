"""An engine that takes GPU memory as vLLM does. Sizes are shares of the device."""

import argparse
import ctypes
import sys
import time

import torch


def capacity():
    return torch.cuda.mem_get_info(0)[1]


def take(share):
    return torch.empty(int(share * capacity()) >> 21 << 21, dtype=torch.uint8, device="cuda:0")


def runtime():
    """PyTorch loads CUDA's runtime for all to see."""
    return ctypes.CDLL(None)


def take_outside_torch(share):
    size = ctypes.c_size_t(int(share * capacity()))
    assert runtime().cudaMalloc(ctypes.byref(ctypes.c_void_p()), size) == 0


def free_during_a_host_callback():
    """cudaFree waits, with the allocator's mutex, for a callback that needs the GIL."""
    take(0.01)
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: time.sleep(1))
    assert runtime().cudaLaunchHostFunc(None, callback, None) == 0
    torch.cuda.empty_cache()


class LLM:
    def __init__(self, weights, gpu_memory_utilization=0.9):
        self.weights = take(weights)
        free, total = torch.cuda.mem_get_info(0)
        share = gpu_memory_utilization - (total - free) / total
        print(f"INFO Available KV cache memory: {share * total / 2**30:.2f} GiB")
        if share <= 0:
            raise ValueError("No available memory for the cache blocks.")
        self.pool = take(share)
        self.plans = []

    def plan(self, share):
        self.plans.append(take(share))

    def generate(self, scratch, plan=0.0):
        for _ in range(64):
            activations = take(scratch)
            if plan:
                self.plan(plan)
            del activations
            time.sleep(0.02)


def fragment():
    """Pins every other tenth of one large segment, and then asks for a piece as large as five."""
    take(0.7)
    pinned = [take(0.069) for _ in range(10)][::2]
    time.sleep(1)
    return pinned, take(0.345)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--gpu-memory-utilization", type=float)
    parser.add_argument("--hold", type=float)
    parser.add_argument("--serve", action="store_true")
    arguments = parser.parse_args()
    if arguments.serve:
        llm = LLM(0.3, gpu_memory_utilization=0.7)
        for _ in sys.stdin:
            activations = take(0.01)
            llm.plan(0.0024)
            del activations
            print("answer", flush=True)
    elif arguments.hold:
        held = take(arguments.hold)
        print("holding", flush=True)
        sys.stdin.read()
    else:
        LLM(0.3, arguments.gpu_memory_utilization).generate(scratch=0.11)
