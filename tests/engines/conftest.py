"""Real vLLM on the simulated card. `make test-engines` installs it, and runs these."""

collect_ignore = ["sample-repository"]
