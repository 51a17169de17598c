"""Starts a command in a checkout: the scratch folder, the probe, the limit and the wrapper."""

import contextlib
import importlib.machinery
import importlib.util
import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import oomedic_probe
from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.records.nodeid import NodeId
from oomedic_probe import layout
from oomedic_worker.investigation.meters import Meter
from oomedic_worker.investigation.meters.stacks import SCRATCH_PREFIX
from oomedic_worker.investigation.processes import Ending, run_supervised
from oomedic_worker.investigation.processes.environment import clean_environment, passed_secrets
from oomedic_worker.investigation.runner import Runner
from oomedic_worker.investigation.trial.checkout_code import importable_names, remove_stale_bytecode
from oomedic_worker.investigation.trial.log import mask_in_place

# Longer than two of the GPU meter's samples.
_PAUSE_SECONDS = 0.15


@contextlib.contextmanager
def scratch_folder(checkout: Path) -> Iterator[Path]:
    """Inside the checkout, which is the one folder that a container or another node must see."""
    scratch = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=checkout))
    try:
        (scratch / ".gitignore").write_text("*\n")
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def fill_platform(command: Sequence[str], platform: str | None) -> list[str]:
    return [word.replace("{platform}", platform or "") for word in command]


@dataclass(frozen=True)
class Launch:
    checkout: Path
    scratch: Path
    config: Config
    runner: Runner
    platform: str | None
    meter: Meter | None = None
    cancelled: Callable[[], bool] | None = None

    @property
    def output(self) -> Path:
        return self.scratch / "output"

    def pytest(
        self,
        tests: Sequence[str],
        seconds: float,
        *,
        flags: Sequence[str] = (),
        watch: Callable[[int], None] | None = None,
    ) -> Ending:
        folder = self.checkout / self.config.tests.root
        if not folder.is_dir():
            raise InputError(f"tests.root is {self.config.tests.root!r}, and that is no folder")
        ids = [str(NodeId.parse(test)) for test in tests]
        remove_stale_bytecode(self.checkout)
        self._install_probe(ids)
        variables = {
            layout.VARIABLE: str(self.scratch),
            "PYTHONUNBUFFERED": "1",
            # TensorRT-LLM prints its memory at this level, and is quieter by default.
            "TLLM_LOG_LEVEL": "INFO",
        }
        command = fill_platform(self.config.tests.command, self.platform)
        lines = [
            f'export PYTHONPATH={shlex.quote(str(self.scratch))}"${{PYTHONPATH:+:$PYTHONPATH}}"',
            f'export PYTEST_PLUGINS={layout.PLUGIN}"${{PYTEST_PLUGINS:+,$PYTEST_PLUGINS}}"',
        ]
        if limit := self.runner.memory_limit_bytes:
            # The shell counts in KiB. The probe lowers the limit to the very byte.
            lines.append(f"ulimit -S -d {-(-limit // 1024)}")
        words = [*command, *flags, *dict.fromkeys(ids)]
        return self.run(words, folder, seconds, variables=variables, lines=lines, watch=watch)

    def run(
        self,
        command: Sequence[str],
        folder: Path,
        seconds: float,
        *,
        variables: dict[str, str] | None = None,
        lines: Sequence[str] = (),
        watch: Callable[[int], None] | None = None,
    ) -> Ending:
        """A script carries the folder and our variables, which a wrapper would not pass on."""
        exported = {**(variables or {}), **self.config.tests.env}
        script = self.scratch / "run.sh"
        text = [
            f"cd {shlex.quote(str(folder))} || exit",
            *(
                f"export {name}={shlex.quote(self._fill(value))}"
                for name, value in exported.items()
            ),
            *lines,
            f"exec {shlex.join(command)}",
        ]
        script.write_bytes(os.fsencode("\n".join(text) + "\n"))
        environment = clean_environment(self.runner.pass_env)
        if self.meter:
            environment |= self.meter.environment
        elif self.runner.devices:
            # Collecting and building may start CUDA too, and must keep off other workers' cards.
            environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(self.runner.devices)
        ending = run_supervised(
            [*map(self._fill, self.runner.wrapper), "/bin/sh", str(script)],
            folder=folder,
            environment=environment,
            output=self.output,
            seconds=seconds,
            scratch=self.scratch,
            cancelled=self.cancelled,
            watch=watch,
        )
        # Before anything quotes it: the service, which publishes, does not know these secrets.
        if secrets := passed_secrets(self.runner.pass_env):
            mask_in_place(self.output, secrets)
            for suffix in (layout.JOURNAL, layout.OUTPUT):
                for path in self.scratch.glob(f"{layout.PROCESSES}/*{suffix}"):
                    mask_in_place(path, secrets)
        return ending

    def _fill(self, word: str) -> str:
        if self.meter:
            devices = ",".join(device.uuid for device in self.meter.devices if device.uuid)
        else:
            devices = ",".join(self.runner.devices)
        word = word.replace("{checkout}", str(self.checkout))
        return fill_platform([word.replace("{devices}", devices or "all")], self.platform)[0]

    def _install_probe(self, tests: Sequence[str]) -> None:
        """As a copy: the folder that it comes from holds the worker's other packages too."""
        source = Path(oomedic_probe.__file__).parent
        shutil.copytree(source, self.scratch / source.name)
        shutil.copy(source / "sitecustomize.py", self.scratch)
        (self.scratch / layout.PROCESSES).mkdir()
        memray = importlib.util.find_spec("memray")
        orders = {
            "meter": self.meter and self.meter.name,
            "limit": self.runner.memory_limit_bytes,
            "stacks": self.config.tests.stacks,
            "pause": _PAUSE_SECONDS if self.meter and self.meter.name == "gpu" else 0,
            "wrapped": bool(self.runner.wrapper),
            "built": bool(self.runner.setup or self.config.tests.setup),
            "tests": tests,
            "checkout": str(self.checkout),
            "packages": importable_names(self.checkout),
            "memray": memray
            and {
                "folder": str(Path(memray.origin or "").parents[1]),
                "abi": importlib.machinery.EXTENSION_SUFFIXES[0],
            },
        }
        (self.scratch / layout.ORDERS).write_text(json.dumps(orders))
