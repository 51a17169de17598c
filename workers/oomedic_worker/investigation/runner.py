"""A runner: the machine's side of an investigation, which no repository can change."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

from pydantic import Field

from oomedic.records.model import Model


class Runner(Model):
    # Picks the host meter, with this capacity.
    memory_limit_bytes: int | None = None
    # The GPUs that trials get, by index or UUID. Empty: all that are visible.
    devices: tuple[str, ...] = ()
    # Goes before the test command and the set-up command: a container, `srun`.
    wrapper: tuple[str, ...] = ()
    # Runs in each checked-out commit, before the repository's own set-up.
    setup: tuple[str, ...] = ()
    # Variables that trials get although they look like secrets, such as HF_TOKEN.
    pass_env: tuple[str, ...] = ()
    # How long to wait for others to leave the device.
    idle_wait_seconds: float = 0
    # Proposes a fix for a defect. It alone gets the variables of `fixer_env`.
    fixer: tuple[str, ...] = ()
    fixer_env: tuple[str, ...] = ()
    fixer_minutes: float = 30
    # "always": where the secrets cannot be hidden, no command of a repository runs.
    hide_secrets: Literal["always", "if-possible", "never"] = "if-possible"
    # The files and folders that hold the service's secrets, and the secrets themselves.
    hidden: tuple[Path, ...] = ()
    secrets: tuple[str, ...] = Field((), repr=False)
    # Returns the variables with which git fetches submodules and files in Git LFS.
    git_access: Callable[[], Mapping[str, str]] = dict
