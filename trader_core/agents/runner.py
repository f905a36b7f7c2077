"""Drives an agent's conversations of one day through the gateway, side by side."""

from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from statistics import fmean
from threading import Event
from typing import Any

from trader_core.agents.chat import start_agent
from trader_core.agents.conversation import Agent, Conversation, WantedCall
from trader_core.agents.rehearsal import lacks_tools, models_that_need_tools
from trader_core.agents.tools import AgentData, ResultLog
from trader_core.api.decision import Decision
from trader_core.api.model import Reply
from trader_core.api.strategy import ModelStrategy
from trader_core.common.json_text import digest
from trader_core.common.progress import Tick
from trader_core.config.setup import Endpoint
from trader_core.gateway.estimates import total_cost
from trader_core.gateway.gateway import Gateway, SentCall
from trader_core.journal.calls import OF_AN_AGENT, Answer, Question
from trader_core.journal.conversations import (
    CUT_SHORT,
    CallSize,
    DecisionSize,
    Measured,
    ToolResult,
)
from trader_core.prompt.template import Prompt

_CHECK_SECONDS = 0.05
_TOKENS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")


@dataclass(slots=True, eq=False)
class _Running:
    """A conversation that has begun, with its row in the journal and its calls."""

    number: int
    conversation: Conversation
    row: int
    sent: dict[SentCall, WantedCall] = field(default_factory=dict)
    ended: list[tuple[str, Answer]] = field(default_factory=list)
    """The name of the model and the answer, for each call that has ended."""
    has_paid: bool = False


class AgentRunner:
    """Gets an agent's answers to questions, with all its calls going through the gateway."""

    def __init__(
        self,
        gateway: Gateway,
        strategy: ModelStrategy,
        endpoints: Sequence[Endpoint],
        timeout_seconds: float,
        code: str | None,
    ) -> None:
        """The book's own model is first in `endpoints`. `code` is a hash of the agent's code."""
        self._gateway, self._journal = gateway, gateway.journal
        self._endpoints = {endpoint.name: endpoint for endpoint in endpoints}
        self._own = endpoints[0]
        ids = {name: str(one.model.config.model) for name, one in self._endpoints.items()}
        self._agent = Agent(strategy, ids, timeout_seconds)
        self._code = code
        self._wake = Event()
        self._refusal: Decision | None = None
        self._is_rehearsed = all(endpoint.model.takes_tools for endpoint in endpoints)
        self.paid_for: list[Answer] = []
        """In a replay, the answer of each new call."""

    def ask(
        self, questions: Sequence[Question], data: Sequence[AgentData], calls_each: int, tick: Tick
    ) -> list[Answer]:
        """Return the agent's answer to each question, given what it may read for each.

        `calls_each` is how many calls a decision is likely to take. One is not begun if the day's
        cap has no room for that many.
        """
        if questions and (fault := self._refusal_of(questions[0], data[0])):
            return [Answer(fault=fault) for _ in questions]
        gateway, answers = self._gateway, {}
        waiting = deque[tuple[int, Question]]()
        for number, question in gateway.in_the_days_order(questions):
            if answer := self._journal.calls.answer_to(question):
                answers[number] = answer
                tick()
            else:
                waiting.append((number, question))
        gateway.begin_turn([question for _, question in waiting], questions)
        running: list[_Running] = []
        try:
            while waiting or running:
                self._wake.clear()
                gateway.collect_ended()
                left = len(waiting) + len(running)
                results = [(one, self._serve(one, calls_each, left)) for one in running]
                for one in [
                    one for one in running if one.conversation.has_ended() and not one.sent
                ]:
                    running.remove(one)
                    answers[one.number] = self._finish(one)
                    tick()
                while waiting and self._has_room(waiting[0][1], len(running)):
                    number, question = waiting.popleft()
                    running.append(self._begin(number, question, data[number]))
                self._send(running)
                for one, own in results:
                    for future, result in own:
                        one.conversation.hand_over(future, result)
                if running:
                    self._wake.wait(_CHECK_SECONDS)
        finally:
            for one in running:
                one.conversation.close()
        return [answers[number] for number in range(len(questions))]

    def _refusal_of(self, question: Question, data: AgentData) -> Decision | None:
        """Return a fault if a rehearsal shows that the agent needs tools of a model without any."""
        if not self._is_rehearsed:
            self._is_rehearsed = True
            for name in models_that_need_tools(self._agent, question, data):
                if not self._endpoints[name].model.takes_tools:
                    self._refusal = lacks_tools(self._endpoints[name])
        return self._refusal

    def _has_room(self, question: Question, running: int) -> bool:
        """Tell whether another conversation may begin beside those that are running.

        The caps must have room for the most that all can ask. Near a cap they thus go one by one,
        so that timing does not choose who is cut short.
        """
        most = (running + 1) * self._agent.strategy.config.max_calls
        return not running or (
            running < self._own.model.config.concurrency
            and all(self._gateway.has_room_for(e, question, most) for e in self._endpoints.values())
        )

    def _begin(self, number: int, question: Question, data: AgentData) -> _Running:
        """Record a conversation as begun, and start its agent."""
        earlier = self._journal.conversations.earlier_results(question.book, question.key)
        row = self._journal.calls.add(question, self._gateway.purpose, self._own.record)
        conversation = Conversation(self._agent, question, self._wake, is_live=data.is_live)
        log = _RecordedResults(self._gateway, row, earlier, self._own.model.stand_in)
        log.code = digest([self._code, question.prompt.template["strategy"]])
        start_agent(conversation, data, log)
        return _Running(number, conversation, row)

    def _serve(self, one: _Running, calls_each: int, left: int) -> list[tuple[Future[Any], Any]]:
        """Do what a conversation waits for, and return the results that are ready for it.

        `left` is how many of the day's conversations have not ended.
        """
        conversation = one.conversation
        results = conversation.run_jobs()
        ended = [(one.sent.pop(call), call.answer) for call in list(one.sent) if call.answer]
        if self._gateway.purpose == "replay":
            self.paid_for += [answer for _, answer in ended]
        while conversation.wanted and not any(answer.fault for _, answer in ended):
            if conversation.fault or conversation.has_ended():
                break
            wanted = conversation.wanted[0]
            calls_left = calls_each - len(one.ended) - len(ended) - len(one.sent)
            started = self._submit(one, wanted, max(calls_left, 1), left)
            if started is None:
                break
            conversation.wanted.popleft()
            if isinstance(started, Answer):
                ended.append((wanted, started))
            else:
                one.sent[started], one.has_paid = wanted, True
        for wanted, answer in ended:
            one.ended.append((wanted.model, answer))
            if answer.fault:
                conversation.fail(answer.fault)
            else:
                results.append((wanted.reply, answer.reply))
        return results

    def _submit(
        self, one: _Running, wanted: WantedCall, calls_left: int, left: int
    ) -> Answer | SentCall | None:
        """Put one of a conversation's calls to the gateway, and return what `submit` does."""
        endpoint, whole = self._endpoints[wanted.model], one.conversation.question
        if wanted.messages.needs_tools and not endpoint.model.takes_tools:
            return Answer(fault=lacks_tools(endpoint))
        asked = [str(whole.day), whole.subjects, wanted.messages.prompt_hash, wanted.repeat]
        owner = "replay" if self._gateway.purpose == "replay" else whole.book
        model = digest([endpoint.name, endpoint.identity])
        inputs = {"symbols": whole.subjects, "last_bar": str(whole.day)}
        question = replace(
            whole,
            key=f"{owner}/{model}/{OF_AN_AGENT}{digest(asked)}",
            prompt=Prompt(wanted.messages, whole.prompt.template, inputs, wanted.schema),
            parent=one.row,
            calls_left=calls_left,
        )
        return self._gateway.submit(endpoint, question, left)

    def _send(self, running: Sequence[_Running]) -> None:
        """Commit the journal and send the recorded calls, each of which wakes this thread."""
        new = [call for one in running for call in one.sent if call.future is None]
        self._gateway.send_recorded()
        for call in new:
            assert call.future
            call.future.add_done_callback(lambda _: self._wake.set())

    def _finish(self, one: _Running) -> Answer:
        """Close a conversation, and store its reply or its fault with the sums of its calls."""
        conversation = one.conversation
        conversation.close()
        made = [(model, answer) for model, answer in one.ended if answer.call]
        replies = [(model, answer.reply) for model, answer in made if answer.reply]
        answer = Answer(
            fault=conversation.fault,
            cost=total_cost([answer.cost for _, answer in made if answer.reply or answer.cost]),
            seconds=round(sum(answer.seconds or 0 for _, answer in made), 3),
            call=one.row,
            denied=any(answer.denied for _, answer in made),
        )
        if not conversation.fault:
            assert conversation.text is not None
            tokens = {key: _sum([getattr(reply, key) for _, reply in replies]) for key in _TOKENS}
            answer = replace(answer, reply=Reply(conversation.text, **tokens))  # type: ignore[arg-type]
        is_real = not all(endpoint.model.stand_in for endpoint in self._endpoints.values())
        if one.has_paid and is_real and answer.fault_code not in CUT_SHORT:
            calls = [CallSize(model, r.input_tokens, r.output_tokens) for model, r in replies]
            size = DecisionSize(len(conversation.question.subjects), calls, is_whole=True)
            self._gateway.replies.add_conversation(
                digest(conversation.question.prompt.template), size
            )
        self._journal.calls.finish(answer)
        return answer


class _RecordedResults(ResultLog):
    """Keeps a conversation's tool results in the journal, and those that last in the store too."""

    def __init__(
        self, gateway: Gateway, row: int, earlier: Mapping[str, ToolResult], of_a_stand_in: bool
    ) -> None:
        """`earlier` has the results of the journal's earlier tries at the decision, by key."""
        self._gateway, self._row, self._earlier = gateway, row, earlier
        self._uses_the_store = not of_a_stand_in and gateway.purpose != "replay"

    def find(self, key: str) -> ToolResult | None:
        """Return the result that an earlier try of this decision has under this key, or None."""
        if key in self._earlier or not self._uses_the_store:
            return self._earlier.get(key)
        return self._gateway.replies.tool_result(key)

    def add(self, result: ToolResult, *, lasts: bool) -> None:
        """Record a result. If it `lasts`, a later backtest may use it in place of the tool."""
        self._gateway.journal.conversations.add_result(self._row, result)
        if lasts and self._uses_the_store:
            self._gateway.replies.add_tool_result(result)


def likely_calls(measured: Measured) -> int:
    """Return how many calls the day's cap keeps for one decision: their mean so far.

    Until one has been whole, that is one more than any has made.
    """
    if whole := [len(one.calls) for one in measured if one.is_whole]:
        return int(fmean(whole))
    return 1 + max((len(one.calls) for one in measured), default=0)


def _sum(counts: Sequence[int | None]) -> int | None:
    """Add counts of tokens up. If one is unknown, so is the sum."""
    return None if None in counts else sum(filter(None, counts))
