"""A LangGraph agent with one tool. It knows nothing of trader."""

from typing import Any

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import SecretStr


@tool
def percent_change(old: float, new: float) -> float:
    """Return by how many percent a price has moved from `old` to `new`."""
    return round((new / old - 1) * 100, 2)


def analyse(task: str, facts: str, base_url: str, api_key: str) -> str:
    """Let the model use the tool until it has an answer, and return that."""
    model = ChatOpenAI(model="gpt-6.1-sol", base_url=base_url, api_key=SecretStr(api_key))
    analyst = model.bind_tools([percent_change])

    def think(state: MessagesState) -> dict[str, Any]:
        return {"messages": [analyst.invoke(state["messages"])]}

    graph = StateGraph(MessagesState)
    graph.add_node("think", think)
    graph.add_node("tools", ToolNode([percent_change]))
    graph.add_edge(START, "think")
    graph.add_conditional_edges("think", tools_condition)
    graph.add_edge("tools", "think")
    opening: Any = {"messages": [("system", task), ("user", facts)]}
    return str(graph.compile().invoke(opening)["messages"][-1].text)
