"""Orders the probe's isolation of a command: what to hide, and what to leave in sight."""

import json
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from oomedic.errors import InputError
from oomedic_probe.isolation.plan import REFUSAL, REFUSED, neighbourhood
from oomedic_worker.investigation.processes.environment import secret_variables
from oomedic_worker.investigation.runner import Runner

_START = (
    "import sys; sys.path.append(sys.argv.pop(1)); from oomedic_probe.isolation import main; main()"
)
_USABLE = "import sys; sys.exit(sys.version_info < (3, 9))"


class Exposed(InputError):
    """The runner must hide its secrets from a repository's code, and cannot."""


@contextmanager
def isolated(
    script: Path, runner: Runner, words: Sequence[str], installs: Path | None, *, installing: bool
) -> Iterator[Path]:
    """Yields a script that runs this one in isolation. `words` may name folders that it needs."""
    scratch, secret = script.parent, secret_variables(runner)
    # A variable such as KUBECONFIG is withheld in vain while its file can be read.
    files = [value for value in secret.values() if value.startswith("/") and os.path.isfile(value)]  # noqa: PTH113
    hidden = [path for path in (*map(str, runner.hidden), *files) if os.access(path, os.R_OK)]
    guarded = bool(hidden or secret or runner.secrets)
    if runner.hide_secrets == "never" or not (guarded or installs):
        yield script
        return
    orders = {
        "scratch": str(scratch),
        "required": runner.hide_secrets == "always",
        "hidden": hidden,
        "neighbourhood": neighbourhood() if guarded else None,
        "read_only": _borrowed_objects(scratch.parent),
        "words": list(words),
        "installs": installs and str(installs),
        "installing": installing,
    }
    (scratch / "isolation.json").write_text(json.dumps(orders))
    entrance = scratch / "enter.sh"
    entrance.write_bytes(os.fsencode(_entrance(script, runner, hidden)))
    yield entrance
    if runner.hide_secrets == "always" and (scratch / REFUSAL).exists():
        raise Exposed(
            "this runner cannot hide the service's secrets from a trial "
            f"({(scratch / REFUSAL).read_text(errors='replace')[:500].strip()}). Use a container "
            "as its --wrapper, or set OOMEDIC_HIDE_SECRETS=if-possible to run trials beside them"
        )


def _entrance(script: Path, runner: Runner, hidden: Sequence[str]) -> str:
    scratch, quote = script.parent, shlex.quote
    plain = shlex.join(["/bin/sh", str(script)])
    start = shlex.join(["-I", "-S", "-c", _START, str(scratch), str(scratch / "isolation.json")])
    if not runner.wrapper:
        return f"exec {quote(sys.executable)} {start} {plain}\n"
    # Behind a wrapper the worker's Python may be missing, and in a container any Python may be.
    lines = [
        f"for python in {quote(sys.executable)} python3 python; do",
        f'  "$python" -I -S -c {quote(_USABLE)} 2>/dev/null && exec "$python" {start} {plain}',
        "done",
    ]
    if runner.hide_secrets == "always":
        space, user = neighbourhood()
        beside = f'[ "$(readlink /proc/self/ns/pid) $(id -u)" = "pid:[{space}] {user}" ]'
        readable = " || ".join([beside, *(f"[ -r {quote(path)} ]" for path in hidden)])
        refusal = f"echo no Python 3.9 is behind the wrapper > {quote(str(scratch / REFUSAL))}"
        lines.append(f"if {readable}; then {refusal}; exit {REFUSED}; fi")
    return "\n".join([*lines, f"exec {plain}\n"])


def _borrowed_objects(checkout: Path) -> list[str]:
    """A copy reads git's objects from the mirror, which is in the hidden home."""
    lists = checkout.glob(".git/**/objects/info/alternates")
    return [os.fsdecode(line) for file in lists for line in file.read_bytes().splitlines()]
