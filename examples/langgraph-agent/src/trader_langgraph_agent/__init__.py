"""Makes a LangGraph agent a strategy."""

from trader_core import Chat, Strategy, hookimpl
from trader_langgraph_agent.analyst import analyse
from trader_plugins.strategies.llm import LlmStrategy

trader_api = 1


class LangGraphAgent(LlmStrategy):
    """Has a LangGraph agent decide on each symbol, from the usual instructions and prompt."""

    name = "langgraph_agent"
    version = "1"

    def advise(self, chat: Chat) -> str:
        return analyse(self.instructions(), chat.prompt, chat.base_url, chat.api_key)


@hookimpl
def trader_strategies() -> list[type[Strategy]]:
    return [LangGraphAgent]
