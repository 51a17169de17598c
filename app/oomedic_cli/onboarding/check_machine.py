"""`doctor`'s checks of what trials need of this machine."""

import shutil
from importlib.util import find_spec

from oomedic.errors import OomedicError
from oomedic.sizes import format_size
from oomedic_cli.onboarding.checkup import Check
from oomedic_service.settings import Settings
from oomedic_worker.fleet.runner_settings import why_no_trials
from oomedic_worker.investigation.checkout import require_git
from oomedic_worker.investigation.meters import open_meter
from oomedic_worker.investigation.runner import Runner


def check_git() -> Check:
    try:
        return Check("git", "ok", f"It is version {require_git()}.")
    except OomedicError as error:
        return Check("git", "failed", f"{error}.", "Install a current git.")


def check_isolation(settings: Settings) -> Check:
    if why := why_no_trials(settings):
        mend = "Until that is mended, a worker here runs no trial. See docs/runners.md."
        return Check("isolation", "failed", f"{why.rstrip('.')}.", mend)
    if settings.hide_secrets != "always":
        detail = f"OOMEDIC_HIDE_SECRETS is {settings.hide_secrets}: trials may read the secrets."
        return Check(
            "isolation", "warning", detail, "Unset it, unless you trust all that is tried."
        )
    return Check("isolation", "ok", "Trials cannot read the service's secrets.")


def check_meter(runner: Runner) -> Check:
    try:
        meter = open_meter(runner)
    except OomedicError as error:
        mend = (
            "Run trials where `nvidia-smi` works, or choose the host meter: --memory-limit for "
            "`repair`, OOMEDIC_MEMORY_LIMIT for a worker."
        )
        return Check("meter", "failed", f"{error}.", mend)
    if runner.wrapper and not shutil.which(runner.wrapper[0]):
        detail = f"The wrapper, {runner.wrapper[0]}, is not on PATH."
        return Check("meter", "failed", detail, "Install it, or correct the wrapper.")
    if meter.name == "host" and not find_spec("memray"):
        detail = "The host meter has no memray, so leaks go unchecked."
        return Check("meter", "warning", detail, "Run `pip install memray`.")
    devices = ", ".join(f"{d.name} ({format_size(d.capacity_bytes)})" for d in meter.devices)
    return Check("meter", "ok", f"The {meter.name} meter sees {devices}.")
