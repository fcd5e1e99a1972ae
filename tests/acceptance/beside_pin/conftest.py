import re
from types import SimpleNamespace

import pytest

from tests.support.released import ROOT

DOCS = ROOT / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def example():
    """Run the code of the page for PIN's developers, and return what it defines."""
    names = {}
    for block in blocks("pin-developers.md", "python"):
        exec(block, names)
    return SimpleNamespace(**names)


@pytest.fixture
def grants():
    """Return the manual's grants for the roles' own user and for that of other PIN code."""
    return blocks("deployment.md", "sql")
