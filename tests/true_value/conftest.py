import pytest

from support.made_up_market import Market


def buying_on_the_first_day(folder, clock, *, remote):
    """With AAA at 100, the book gets 200 shares on day 1, with a stop at 90."""
    market = Market(folder, remote=remote, clock=clock)
    market.plan[0, "AAA"] = "buy"
    return market


@pytest.fixture
def service(tmp_path, clock):
    return buying_on_the_first_day(tmp_path, clock, remote=True)


@pytest.fixture
def local(tmp_path, clock):
    return buying_on_the_first_day(tmp_path, clock, remote=False)


@pytest.fixture(params=["service", "local"])
def market(request):
    return request.getfixturevalue(request.param)
