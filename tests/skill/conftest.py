import pytest

from support.made_up_skill import Lab


@pytest.fixture
def lab(project):
    return Lab(project)
