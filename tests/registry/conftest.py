import pytest

from tests.support.faces import cli, setting  # noqa: F401
from tests.support.registry import SchemaRegistry
from tests.support.serializers import FORMATS


@pytest.fixture
def registry():
    with SchemaRegistry() as server:
        yield server


@pytest.fixture(params=FORMATS)
def write(request, registry):
    """From an envelope to its bytes, in each format."""
    return FORMATS[request.param](registry.client())
