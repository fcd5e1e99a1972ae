import re
from types import SimpleNamespace

import pytest

from tests.support.deployment import Deployment
from tests.support.released import ROOT

DOCS = ROOT / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def example():
    """The code of the page for PIN's developers."""
    names = {}
    for block in blocks("pin-developers.md", "python"):
        exec(block, names)
    return SimpleNamespace(**names)


@pytest.fixture
def grants():
    """The manual's, for the roles' own user and for other PIN code's."""
    return blocks("deployment.md", "sql")


@pytest.fixture
def unmigrated(tmp_path_factory, postgres, redis_server, kafka):
    folder = tmp_path_factory.mktemp("roles")
    with Deployment(folder, postgres, redis_server, kafka, migrated=False) as deployment:
        yield deployment
