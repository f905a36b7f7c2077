import pytest

from support.agents import BARS, doubling
from support.tool_server import ToolServer


@pytest.fixture
def server(project):
    project.prices(**BARS)
    with ToolServer(doubling) as server:
        yield server
