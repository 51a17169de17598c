"""Picks each step's token."""

from pocketllm import gpu

LOGPROBS_BYTES = 8 * gpu.MIB


class Sampler:
    def __init__(self):
        self.recent = []

    def sample(self, step, logprobs):
        if logprobs:
            self.recent.append(gpu.tensor(LOGPROBS_BYTES))
            del self.recent[:-1]
        return step * 7919 % 32000
