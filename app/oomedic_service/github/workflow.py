"""The workflow that makes a GitHub Actions job one of the service's runners."""

import re
from importlib.resources import files

WORKFLOW_FILE = "oomedic.yml"
WORKFLOW_PATH = f".github/workflows/{WORKFLOW_FILE}"
ARTIFACT_NAME = "oomedic-result"


def render_workflow(enterprise: bool = False) -> str:
    """The file for a person to commit. The App has no right to change workflows."""
    text = files(__package__).joinpath(WORKFLOW_FILE).read_text(encoding="utf-8")
    # Enterprise Server cannot take the newer action's artifacts, nor github.com the older one's.
    return re.sub(r"upload-artifact@.*", "upload-artifact@v3-node20", text) if enterprise else text
