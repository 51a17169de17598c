import pytest

from support.dashboard import BEARER, client_of


@pytest.fixture
def stranger(context):
    return client_of(context)


@pytest.fixture
def client(context):
    return client_of(context, headers=BEARER)


@pytest.fixture
def any_client(any_context):
    return client_of(any_context, headers=BEARER)
