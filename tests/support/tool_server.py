"""A scripted model with tools behind three APIs, as strict as the providers say that they are."""

import json
from typing import NamedTuple

from support.http import ErrorReply, LoopbackServer
from trader_core import Reply
from trader_core.testing import answer

USAGE = 1000, 100
APIS = {
    "anthropic": 'provider = "anthropic"\nbase_url = "{url}"',
    "compatible": 'provider = "openai"\nbase_url = "{url}/v1"',
    "responses": 'provider = "openai"\nbase_url = "{url}/v1"\nresponses = true',
}


class Seen(NamedTuple):
    model: str
    system: str
    user: str
    tools: list
    results: list
    schema: dict | None


def refuse_unless(condition, message):
    if not condition:
        raise ErrorReply(400, {"error": {"message": message}})


class ToolServer(LoopbackServer):
    """`script(seen)` gives the reply. Each call costs $0.003 at the prices of `table`."""

    def __init__(self, script=lambda seen: answer("hold")):
        super().__init__()
        self.script = script
        self.seen = []
        self.thought = ""
        self._given = {}
        """By a tool call's id, what came before it, and the turn that it was in."""

    def table(self, name="m", api="anthropic", extra=""):
        keys = APIS[api].format(url=self.url)
        prices = "input_price = 2\noutput_price = 10"
        return f'[models.{name}]\n{keys}\nmodel = "{name}-id"\n{prices}\n{extra}\n'

    def answer(self, request):
        if request.method == "GET":
            return 200, {"id": "m-id", "data": [{"id": "m-id"}]}
        kinds = {"messages": self._message, "completions": self._chat, "responses": self._response}
        return 200, kinds[request.path.rpartition("/")[2]](request.json)

    def _reply(self, seen):
        self.seen.append(seen)
        reply = self.script(seen)
        reply = Reply(reply) if isinstance(reply, str) else reply
        ids = [f"id_{len(self.seen)}_{at}" for at in range(len(reply.tool_calls))]
        return reply, list(zip(ids, reply.tool_calls, strict=True))

    def _message(self, body):
        messages, frame = body["messages"], (body.get("system"), body.get("tools"))
        refuse_unless(body.get("tool_choice", {}).get("type") in (None, "none"), "a forced tool")
        results = []
        for at, message in enumerate(messages):
            blocks = message["content"] if isinstance(message["content"], list) else []
            if uses := [block["id"] for block in blocks if block["type"] == "tool_use"]:
                whole = self._given[uses[0]] == (frame, messages[:at], blocks)
                refuse_unless(whole, "a turn must come back whole, after the same turns")
                answers = messages[at + 1]["content"]
                refuse_unless([one["tool_use_id"] for one in answers] == uses, "results lack")
                results += [one["content"] for one in answers]
        tools = [tool["name"] for tool in body.get("tools", ())]
        schema = body.get("output_config", {}).get("format", {}).get("schema")
        refuse_unless(not schema or schema["additionalProperties"] is False, "an open schema")
        system, user = body.get("system", ""), messages[0]["content"]
        reply, calls = self._reply(Seen(body["model"], system, user, tools, results, schema))
        content = [{"type": "thinking", "thinking": self.thought, "signature": "signed"}]
        content += [{"type": "text", "text": reply.text}] if reply.text else []
        for name, call in calls:
            given = json.loads(call.arguments)
            content.append({"type": "tool_use", "id": name, "name": call.name, "input": given})
            self._given[name] = frame, messages, content
        usage = dict(zip(("input_tokens", "output_tokens"), USAGE, strict=True))
        return {"content": content, "stop_reason": reply.stop_reason, "usage": usage}

    def _chat(self, body):
        def texts(role):
            return [one["content"] for one in body["messages"] if one["role"] == role]

        asked = [call["id"] for one in body["messages"] for call in one.get("tool_calls", ())]
        answered = [one["tool_call_id"] for one in body["messages"] if one["role"] == "tool"]
        refuse_unless(asked == answered, "results lack")
        tools = [tool["function"]["name"] for tool in body.get("tools", ())]
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        system, user = "".join(texts("system")), texts("user")[0]
        reply, calls = self._reply(Seen(body["model"], system, user, tools, texts("tool"), schema))
        message = {"content": reply.text or None}
        message["tool_calls"] = [
            {"id": name, "function": {"name": call.name, "arguments": call.arguments}}
            for name, call in calls
        ]
        endings = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}
        usage = dict(zip(("prompt_tokens", "completion_tokens"), USAGE, strict=True))
        choice = {"message": message, "finish_reason": endings[reply.stop_reason]}
        return {"choices": [choice], "usage": usage}

    def _response(self, body):
        items = body["input"]
        for item in items:
            if item.get("type") == "function_call":
                whole = all(one in items for one in self._given[item["call_id"]])
                refuse_unless(whole, "a call must come back with its reasoning")
        results = [one["output"] for one in items if one.get("type") == "function_call_output"]
        tools = [tool["name"] for tool in body["tools"]]
        schema = body.get("text", {}).get("format", {}).get("schema")
        system, user = body.get("instructions", ""), items[0]["content"]
        reply, calls = self._reply(Seen(body["model"], system, user, tools, results, schema))
        output = [{"type": "reasoning", "id": "rs", "encrypted_content": self.thought or "sealed"}]
        if reply.text:
            text = {"type": "output_text", "text": reply.text}
            output.append({"type": "message", "role": "assistant", "content": [text]})
        for name, call in calls:
            function = {"name": call.name, "arguments": call.arguments}
            output.append({"type": "function_call", "call_id": name, **function})
            self._given[name] = output
        usage = dict(zip(("input_tokens", "output_tokens"), USAGE, strict=True))
        if reply.stop_reason == "max_tokens":
            cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
            return {"output": output, "usage": usage, **cut}
        return {"status": "completed", "output": output, "usage": usage}
