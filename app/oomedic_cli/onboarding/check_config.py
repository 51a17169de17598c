"""`doctor`'s check of a repository's config, in a checkout or on its default branch."""

from collections.abc import Callable
from pathlib import Path

from oomedic.config import FILE_NAME, Config, load_config
from oomedic.errors import InputError
from oomedic.tree import Tree
from oomedic_cli.onboarding.checkup import Check
from oomedic_service.github.workflow import WORKFLOW_PATH


def check_checkout(root: Path) -> Check:
    tree = Tree(root)
    place = str(tree.root)
    if not tree.exists(FILE_NAME):
        return absent(place)
    try:
        config = load_config(tree)
    except InputError as error:
        return faulty(place, error)
    if not (tree.root / config.tests.root).is_dir():
        return faulty(place, f"tests.root, {config.tests.root}, is not a folder")
    return check_named_files(place, config, tree.exists)


def check_named_files(place: str, config: Config, exists: Callable[[str], bool]) -> Check:
    if missing := [path for path in config.waivers.files if not exists(path)]:
        return faulty(place, f"waivers.files names {', '.join(missing)}, which is not there")
    if uses_actions(config) and not exists(WORKFLOW_PATH):
        detail = f'{place}: a platform has runner = "actions", and there is no {WORKFLOW_PATH}.'
        return Check("config", "failed", detail, "Run `oomedic init --workflow`, and commit it.")
    return Check("config", "ok", f"{place}: {FILE_NAME} is valid.")


def uses_actions(config: Config) -> bool:
    return any(platform.runner == "actions" for platform in config.platforms)


def absent(place: str) -> Check:
    detail = f"{place} has no {FILE_NAME}, so pytest runs in its root, with no options."
    return Check("config", "warning", detail, "Run `oomedic init` there, and commit the file.")


def faulty(place: str, fault: object) -> Check:
    mend = f"Correct {FILE_NAME}. `oomedic init --dry-run` shows what the repository suggests."
    return Check("config", "failed", f"{place}: {fault}.", mend)
