"""Agents of other frameworks, which get only an address and a key."""

import json
import os
import shutil
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.agents import BARS, DAYS, IN_THE_BACKTEST, RANGE, stories, write_agent
from support.http import Fault
from support.tool_server import APIS
from trader_core.testing import answer, call_tool

EXAMPLE = Path(__file__).parents[2] / "examples/langgraph-agent/src"
CLIENT = """
import openai, pydantic
client = openai.OpenAI(base_url=chat.base_url, api_key=chat.api_key)
messages = [{"role": "system", "content": "Decide."}, {"role": "user", "content": chat.prompt}]
function = {"name": "double", "parameters": {"type": "object", "properties": {}}}
class Verdict(pydantic.BaseModel):
    action: str
    confidence: float
    reason: str
"""
COMPLETIONS = """
while True:
    tools = [{"type": "function", "function": function}]
    options = dict(model="gpt-x", messages=messages, tools=tools)
    ASK
    message = completion.choices[0].message
    if not message.tool_calls:
        assert completion.usage.total_tokens == 1100
        return message.content
    messages.append(message)
    for call in message.tool_calls:
        messages.append({"role": "tool", "tool_call_id": call.id, "content": "42"})
"""
RESPONSES = """
options = dict(model="gpt-x", input=messages, tools=[{"type": "function", **function}])
while True:
    ASK
    calls = [item for item in response.output if item.type == "function_call"]
    if not calls:
        return response.output_text
    results = [dict(type="function_call_output", call_id=c.call_id, output="42") for c in calls]
    GO_ON
"""
WITH_ALL_ITEMS = RESPONSES.replace("GO_ON", "messages += [*response.output, *results]")
LOOPS = {
    "plain": COMPLETIONS.replace("ASK", "completion = client.chat.completions.create(**options)"),
    "streamed": COMPLETIONS.replace(
        "ASK",
        "with client.chat.completions.stream(**options, stream_options={'include_usage': True})"
        " as stream: completion = stream.get_final_completion()",
    ),
    "async": COMPLETIONS.replace(
        "ASK",
        "async with openai.AsyncOpenAI(base_url=chat.base_url, api_key=chat.api_key) as other:"
        " completion = await other.chat.completions.create(**options)",
    ),
    "responses": WITH_ALL_ITEMS.replace("ASK", "response = client.responses.create(**options)"),
    "streamed responses": WITH_ALL_ITEMS.replace(
        "ASK",
        "with client.responses.stream(**options) as stream: response = stream.get_final_response()",
    ),
    "chained responses": RESPONSES.replace(
        "ASK", "response = client.responses.create(**options)"
    ).replace("GO_ON", "options |= dict(input=results, previous_response_id=response.id)"),
}


def assert_recorded_once(project, server, result):
    for _ in range(2):
        [book] = project.json("backtest", *RANGE, "--yes")["books"]
        assert (len(server.seen), book["unchecked"], book["model_cost"]) == (12, False, "0.036")
    for story in stories(project, *IN_THE_BACKTEST):
        assert (story["reason"], story["calls"][0]["tools"][0]["result"]) == (
            *(f"Got ['{result}'].", result),
        )
    assert project.json("verify", *IN_THE_BACKTEST)["rebuilt"] == 12


@pytest.mark.parametrize("loop", LOOPS)
def test_the_plain_sdk_is_recorded_and_a_second_backtest_makes_no_call(project, server, loop):
    write_agent(project, CLIENT + LOOPS[loop], server.table())
    assert_recorded_once(project, server, "42")


@pytest.mark.parametrize("api", APIS)
def test_the_langgraph_example_likewise(project, server, api, monkeypatch):
    def script(seen):
        if seen.results:
            return answer("buy", reason=f"Got {seen.results}.")
        return call_tool("percent_change", old=100, new=110)

    server.script = script
    monkeypatch.syspath_prepend(EXAMPLE)
    shutil.copy(EXAMPLE / "trader_langgraph_agent/__init__.py", "graph.py")
    book = '[books.graph]\nstrategy = "langgraph_agent"\nmodel = "m"'
    project.configure('plugins = ["graph.py"]', server.table(api=api), book)
    assert_recorded_once(project, server, "10.0")


def test_a_schema_a_forced_tool_and_the_names_of_models(project, server):
    server.script = lambda seen: call_tool("double") if seen.tools else answer("buy")
    body = """
for name in ("judge", "judge-id", "unlisted"):
    parsed = client.chat.completions.parse(model=name, messages=messages, response_format=Verdict)
forced = {"type": "function", "function": function}
client.chat.completions.create(model="m", messages=messages, tools=[forced], tool_choice=forced)
assert [model.id for model in client.models.list()] == ["m", "judge"]
return parsed.choices[0].message.parsed.model_dump_json()
"""
    tables = server.table(), server.table("judge", "compatible"), server.table("unlisted")
    write_agent(project, CLIENT + body, *tables, keys='models = ["judge"]')
    project.run(DAYS[-1])
    for story in stories(project):
        assert [call["model"]["name"] for call in story["calls"]] == ["judge", "judge", "m", "m"]
    assert {bool(s.schema) or s.system for s in server.seen} == {
        *(True, "Decide.\n\nAnswer by calling the tool double.")
    }


def test_a_key_in_the_environment_never_serves_another_decision(project, server):
    os.environ["OPENAI_API_KEY"] = "mine"
    body = """
        import openai
        os.environ.update(OPENAI_BASE_URL=chat.base_url, OPENAI_API_KEY=chat.api_key)
        for _ in range(2):
            time.sleep(0.05)
            asked = [{"role": "user", "content": chat.prompt}]
            reply = openai.OpenAI().chat.completions.create(model="x", messages=asked)
        return reply.choices[0].message.content
    """
    write_agent(project, body, server.table())
    project.run(DAYS[-1])
    for story in stories(project):
        assert [call["user"] for call in story["calls"]] == [story["user"]] * 2
    assert (os.environ["OPENAI_API_KEY"], os.environ.get("OPENAI_BASE_URL")) == ("mine", None)


def post(url, key):
    body = json.dumps({"messages": [{"role": "user", "content": "Hello."}]}).encode()
    request = urllib.request.Request(f"{url}/chat/completions", body, {"Authorization": key})
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.urlopen(request)
    with refusal.value as response:
        return response.code


def test_the_address_is_local_and_takes_only_the_key_of_a_decision_under_way(
    project, server, monkeypatch
):
    monkeypatch.setenv("MY_KEY", "sk-made-up-0123456789abcdef")
    server.fail(Fault(400, {"error": {"message": "Bad, with sk-made-up-0123456789abcdef."}}))
    body = """
try:
    client.chat.completions.create(model="x", messages=messages)
except openai.APIError as error:
    Path("told").write_text(json.dumps([chat.base_url, chat.api_key, str(error)]))
return answer("buy")
"""
    table = server.table(extra='api_key_env = "MY_KEY"')
    write_agent(project, CLIENT + body, table, '[universe]\nsymbols = ["AAA"]')
    project.run(DAYS[-1], exits=1)
    url, key, error = json.loads(Path("told").read_text())
    assert (urlsplit(url).hostname, "Bad, with [redacted]" in error) == ("127.0.0.1", True)
    keys = ("", f"Bearer {key}", "Bearer sk-made-up-0123456789abcdef")
    assert ({post(url, one) for one in keys}, len(server.requests)) == ({401}, 1)
    assert project.json("decisions")[0]["fault"] == "service_error"


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        ("client.embeddings.create(model='x', input='A')", "not /v1/embeddings"),
        ("client.chat.completions.create(model='x', messages=messages, n=2)", "n must be 1"),
        ("client.chat.completions.create(model='x', messages=[{'role': 'user', 'content': [{'type': 'image_url'}]}])", "only text"),  # noqa: E501
        ("client.chat.completions.create(model='x', messages=[3])", "request was refused"),
    ],
)  # fmt: skip
def test_a_request_that_cannot_be_served_is_a_fault(project, server, work, cause):
    body = f"{CLIENT}try: {work}\nexcept Exception: pass\nreturn answer('buy')"
    write_agent(project, body, server.table())
    project.run(DAYS[-1], exits=1)
    assert [cause in decision["reason"] for decision in project.json("decisions")] == [True] * len(
        BARS
    )


def test_an_sdks_retry_is_no_second_call(project, server):
    server.latency = 0.8
    body = """
hasty = client.with_options(timeout=0.3, max_retries=5)
return hasty.chat.completions.create(model="x", messages=messages).choices[0].message.content
"""
    write_agent(project, CLIENT + body, server.table())
    project.run(DAYS[-1])
    assert len(server.seen) == len(BARS)
