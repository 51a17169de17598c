"""Every source of failed jobs, by its name."""

import importlib
import pkgutil

from oomedic_service.ci import actions, reports, systems
from oomedic_service.ci.system import CiSystem

_OTHERS = [
    importlib.import_module(f"{systems.__name__}.{module.name}").SYSTEM
    for module in pkgutil.iter_modules(systems.__path__)
]
SYSTEMS: dict[str, CiSystem] = {
    system.name: system for system in (actions.SYSTEM, *_OTHERS, reports.SYSTEM)
}
