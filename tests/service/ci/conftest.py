import pytest

from support.ci_server import ci_server, ci_settings
from support.intake import watching


@pytest.fixture
def server():
    with ci_server() as server:
        yield server


@pytest.fixture
def watch(tmp_path, server):
    with watching(tmp_path, **ci_settings(server)) as watch:
        yield watch
