import pytest

from support.github import standin
from support.publishing import Recorded, publishing


@pytest.fixture
def hub(tmp_path):
    with standin(tmp_path) as hub:
        yield hub


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    return Recorded.shared(tmp_path_factory)


@pytest.fixture
def watch(tmp_path, recorded):
    with publishing(tmp_path, recorded) as watch:
        yield watch
