from trader_core import Reply, Request
from trader_core.testing import Scratch, answer, call_tool, check_plugin, flat_bars
from trader_langgraph_agent import LangGraphAgent


def test_it_passes_the_checks() -> None:
    check_plugin(LangGraphAgent)


def test_its_calls_and_its_tool_are_recorded(trader: Scratch) -> None:
    def script(request: Request) -> Reply | str:
        return answer("buy") if request.later else call_tool("percent_change", old=100, new=110)

    trader.install(LangGraphAgent)
    trader.bars["ACME"] = flat_bars(30)
    trader.model.script = script
    trader.configure('[books.graph]\nstrategy = "langgraph_agent"\nmodel = "scripted"')

    trader.run()

    [decision] = trader.decisions()
    first, second = trader.why(decision["id"])["calls"]
    assert (first["tools"][0]["result"], second["reply"]) == ("10.0", answer("buy"))
