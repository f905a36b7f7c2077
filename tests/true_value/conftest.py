import pytest

from support.made_up_market import Market


def buying_on_the_first_day(folder, *, remote):
    """With AAA at 100, the book gets 200 shares on day 1, with a stop at 90."""
    market = Market(folder, remote=remote)
    market.plan[0, "AAA"] = "buy"
    return market


@pytest.fixture
def service(tmp_path):
    return buying_on_the_first_day(tmp_path, remote=True)


@pytest.fixture
def local(tmp_path):
    return buying_on_the_first_day(tmp_path, remote=False)


@pytest.fixture(params=["service", "local"])
def market(request):
    return request.getfixturevalue(request.param)
