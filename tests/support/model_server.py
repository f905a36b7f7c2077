"""A scripted model behind both the Messages API and Chat Completions, on loopback."""

from support.http import LoopbackServer
from trader_core import Reply
from trader_core.testing import answer

FINISH_REASONS = {"end_turn": "stop", "max_tokens": "length"}


class ModelServer(LoopbackServer):
    """`script(user_text)` gives the reply. It counts four characters as a token."""

    def __init__(self, script=lambda user: answer("hold")):
        super().__init__()
        self.script = script

    def table(self, name="m", provider="anthropic", model="claude-sonnet-5-6", extra=""):
        url = self.url + ("/v1" if provider == "openai" else "")
        keys = f'provider = "{provider}"\nmodel = "{model}"\nbase_url = "{url}"'
        return f"[models.{name}]\n{keys}\n{extra}\n"

    @property
    def prompts(self):
        return [request.json["messages"][-1]["content"] for request in self.received("POST")]

    def answer(self, request):
        if request.method == "GET":
            return 200, {"id": "local", "data": [{"id": "local"}]}
        user = request.json["messages"][-1]["content"]
        reply = self.script(user)
        reply = Reply(reply) if isinstance(reply, str) else reply
        if request.path.endswith("/chat/completions"):
            ending = FINISH_REASONS.get(reply.stop_reason, reply.stop_reason)
            choice = {"message": {"content": reply.text}, "finish_reason": ending}
            usage = {"prompt_tokens": len(user) // 4, "completion_tokens": 50}
            return 200, {"choices": [choice], "usage": usage}
        return 200, {
            "content": [
                {"type": "thinking", "thinking": "..."},
                {"type": "text", "text": reply.text},
            ],
            "stop_reason": reply.stop_reason,
            "usage": {"input_tokens": len(user) // 4, "output_tokens": 50},
        }


def symbol_of(user):
    return user.split("\n")[0].removeprefix("Symbol: ")


def day_of(user):
    return user.split("\n")[2].removeprefix("Last bar: ")
