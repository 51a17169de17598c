import pytest

from oomedic_service.github import GitHub
from support.github import commit_files, standin


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    files = {"README.md": "An engine.\n", "run.sh": "#!/bin/sh\n", "a/list.txt": "1\n2\n3\n4\n5\n"}
    return commit_files(tmp_path_factory.mktemp("source"), files)


@pytest.fixture
def hub(tmp_path):
    with standin(tmp_path) as hub:
        yield hub


@pytest.fixture
def hosted(hub, source):
    """The repository as people and CI see it."""
    return hub.add_repository("acme/engine", source, private=True)


@pytest.fixture
def as_app(hub):
    github = GitHub(hub.api_url, app_id=hub.app.id, private_key=hub.app.private_key)
    yield github
    github.close()


@pytest.fixture
def github(hub):
    github = GitHub(hub.api_url, token=hub.token)
    yield github
    github.close()


@pytest.fixture
def repo(github, hosted):
    """The same repository through the gateway."""
    return github.repository(hosted.full_name)
