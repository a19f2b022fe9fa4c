import pytest

from tests.conftest import require


@pytest.fixture(scope="session", autouse=True)
def opengl():
    require("opengl")
