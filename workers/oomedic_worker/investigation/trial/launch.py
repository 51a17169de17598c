"""Starts a command in a checkout: the scratch folder, the probe, the limit and the wrapper."""

import contextlib
import importlib.machinery
import importlib.util
import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import oomedic_probe
from oomedic.config import Config
from oomedic.engines import trial_environment
from oomedic.errors import InputError
from oomedic.records.nodeid import NodeId
from oomedic.redaction import mask_secrets
from oomedic_probe import installs, layout
from oomedic_worker.investigation.checkout import resolve
from oomedic_worker.investigation.folders import remove_folder
from oomedic_worker.investigation.meters import Meter
from oomedic_worker.investigation.meters.journals import Journal
from oomedic_worker.investigation.meters.stacks import SCRATCH_PREFIX
from oomedic_worker.investigation.processes import Ending, run_supervised
from oomedic_worker.investigation.processes.environment import clean_environment, known_secrets
from oomedic_worker.investigation.runner import Runner
from oomedic_worker.investigation.trial.checkout_code import importable_names, remove_stale_bytecode
from oomedic_worker.investigation.trial.foreign import foreign_packages
from oomedic_worker.investigation.trial.isolation import isolated

# In the checkout: what its set-up has installed, and in that, when it began.
_INSTALLS, _BEGAN = ".installed-by-oomedic", "began"
# With a $ before it, it is a shell's variable.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(checkout|commit|devices|image|platform)\}")


@contextlib.contextmanager
def scratch_folder(checkout: Path) -> Iterator[Path]:
    """Inside the checkout, which is the one folder that a container or another node must see."""
    scratch = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=checkout))
    try:
        (scratch / ".gitignore").write_text("*\n")
        yield scratch
    finally:
        remove_folder(scratch)


def _checked(test: str) -> str:
    """Returns an id or a file's path in its plain form. Raises for anything else."""
    return str(NodeId.parse(test)) if "::" in test else NodeId.parse(f"{test}::any").path


def _put_first(name: str, folder: Path) -> str:
    return f'export {name}={shlex.quote(str(folder))}"${{{name}:+:${name}}}"'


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

    def mask(self, text: str) -> str:
        return mask_secrets(text, known_secrets(self.runner))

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
        ids = [_checked(test) for test in tests]
        remove_stale_bytecode(self.checkout)
        self._give_orders(ids)
        variables = {
            layout.VARIABLE: str(self.scratch),
            "PYTHONUNBUFFERED": "1",
            **trial_environment(),
        }
        lines = [f'export PYTEST_PLUGINS={layout.PLUGIN}"${{PYTEST_PLUGINS:+,$PYTEST_PLUGINS}}"']
        if limit := self.runner.memory_limit_bytes:
            # The shell counts in KiB. The probe lowers the limit to the very byte.
            lines.append(f"ulimit -S -d {-(-limit // 1024)}")
        words = [*map(self._fill, self.config.tests.command), *flags, *self._arguments(ids)]
        return self._run(words, folder, seconds, variables=variables, lines=lines, watch=watch)

    def set_up(self, command: Sequence[str], seconds: float, began: float) -> Ending:
        """`began` is when the first of the build's commands started."""
        self._installs.mkdir(exist_ok=True)
        (self._installs / ".gitignore").write_text("*\n")
        (self._installs / _BEGAN).write_text(str(began))
        return self._run(list(map(self._fill, command)), self.checkout, seconds, installing=True)

    def foreign_code(self, journals: Sequence[Journal]) -> tuple[str, ...]:
        wrapper = " ".join(self.runner.wrapper).replace("{image}", self.config.tests.image or "")
        return foreign_packages(journals, self.checkout, prebuilt="{commit}" in wrapper)

    @property
    def _installs(self) -> Path:
        return self.checkout / _INSTALLS

    def _run(
        self,
        command: Sequence[str],
        folder: Path,
        seconds: float,
        *,
        variables: dict[str, str] | None = None,
        lines: Sequence[str] = (),
        installing: bool = False,
        watch: Callable[[int], None] | None = None,
    ) -> Ending:
        """A script carries the folder and our variables, which a wrapper would not pass on."""
        # As a copy: the folder that it comes from holds the worker's other packages too.
        source = Path(oomedic_probe.__file__).parent
        shutil.copytree(source, self.scratch / source.name)
        shutil.copy(source / "sitecustomize.py", self.scratch)
        own = {name: self._fill(value) for name, value in self.config.tests.env.items()}
        text = [
            f"cd {shlex.quote(str(folder))} || exit",
            *(
                f"export {name}={shlex.quote(value)}"
                for name, value in ((variables or {}) | own).items()
            ),
            _put_first("PYTHONPATH", self.scratch),
            *lines,
        ]
        layers = self._installs if self._installs.is_dir() else None
        if layers:
            text.append(f"export {installs.FOLDER}={shlex.quote(str(layers))}")
            text.append(_put_first("PATH", layers / "bin"))
        script = self.scratch / "run.sh"
        script.write_bytes(
            os.fsencode("\n".join([*text, *self._last_lines(shlex.join(command)), ""]))
        )
        environment = clean_environment(self.runner)
        if self.meter:
            environment |= self.meter.environment
        elif self.runner.devices:
            # Collecting and building may start CUDA too, and must keep off other workers' cards.
            environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(self.runner.devices)
        words = [*command, *own.values()]
        with isolated(script, self.runner, words, layers, installing=installing) as entrance:
            return run_supervised(
                [*map(self._fill, self.runner.wrapper), "/bin/sh", str(entrance)],
                folder=folder,
                environment=environment,
                output=self.output,
                seconds=seconds,
                scratch=self.scratch,
                cancelled=self.cancelled,
                watch=watch,
            )

    def _last_lines(self, command: str) -> list[str]:
        """A container's root gives its files back, or the tree could not be cleaned."""
        owner, folder = self.checkout.stat(), shlex.quote(str(self.checkout))
        if not (self.runner.wrapper and owner.st_uid):
            return [f"exec {command}"]
        return [
            f'if [ "$(id -u)" != 0 ] || [ -O {folder} ]; then exec {command}; fi',
            f"{command}; status=$?",
            f"find {folder} -user 0 -exec chown -h {owner.st_uid}:{owner.st_gid} {{}} +",
            'exit "$status"',
        ]

    def _fill(self, word: str) -> str:
        return _PLACEHOLDER.sub(lambda found: self._value(found[1]), word)

    def _value(self, placeholder: str) -> str:
        match placeholder:
            case "checkout":
                return str(self.checkout)
            case "platform":
                return self.platform or ""
            case "commit":
                return resolve(self.checkout, "HEAD")
            case "image":
                if not self.config.tests.image:
                    raise InputError("a command has {image}, and tests.image is not set")
                return self.config.tests.image.replace("{commit}", self._value("commit"))
        measured = [device.uuid for device in self.meter.devices] if self.meter else None
        return ",".join(filter(None, measured or self.runner.devices)) or "all"

    def _arguments(self, tests: Sequence[str]) -> list[str]:
        """Names an earlier test by its file, as pytest runs nothing if one id is not found."""
        root = self.checkout / self.config.tests.root
        files = (test.partition("::")[0] for test in tests[:-1])
        named = [*dict.fromkeys(file for file in files if (root / file).is_file())]
        # Given a file and one of its tests, pytest 8.0 collects only that test.
        return named if tests[-1].partition("::")[0] in named else [*named, tests[-1]]

    def _give_orders(self, tests: Sequence[str]) -> None:
        (self.scratch / layout.PROCESSES).mkdir()
        began = self._installs / _BEGAN
        memray = importlib.util.find_spec("memray")
        orders = {
            "meter": self.meter and self.meter.name,
            "limit": self.runner.memory_limit_bytes,
            "stacks": self.config.tests.stacks,
            "pause": 0,
            **(self.meter.orders if self.meter else {}),
            "wrapped": bool(self.runner.wrapper),
            "built": float(began.read_text()) if began.exists() else None,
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
