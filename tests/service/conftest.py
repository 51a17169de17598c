import pytest

from support.intake import watching


@pytest.fixture
def watch(tmp_path):
    with watching(tmp_path) as watch:
        yield watch


@pytest.fixture
def any_watch(tmp_path, stack):
    with watching(tmp_path, **stack) as watch:
        yield watch
