"""The habits of real model servers, played by a loopback one."""

import time

import pytest

from support.http import Fault
from support.model_server import ModelServer, day_of
from support.project import LLM_BOOK, without_ids
from trader_core import Reply
from trader_core.testing import answer, flat_bars
from trader_plugins.models import anthropic

DAYS = [str(day) for day in flat_bars(4).dates]
KEY = "sk-Zq7Lw2Xv9Rt4Bn6Mk1Jh8Gf3Ds5Ap0YuQe7Wr2Tc"
BUY = answer("buy")
both_providers = pytest.mark.parametrize("provider", ["anthropic", "openai"])


@pytest.fixture(autouse=True)
def _prices(project):
    project.prices(A=flat_bars(4))


def error(status, message="made up", **fields):
    return Fault(status, {"error": {"message": message, **fields}})


def completion(message, ending="stop", **more):
    return Fault(200, {"choices": [{"message": message, "finish_reason": ending}], **more})


def decide(project, model, provider="openai", extra=""):
    project.configure(model.table(provider=provider, extra=extra), LLM_BOOK)
    project.run(DAYS[0], exits=(0, 1))
    return project.json("decisions")[-1]


CHUNKS = [
    {"type": "thinking", "thinking": [{"type": "text", "text": answer("sell")}]},
    {"type": "text", "text": BUY[:9]},
    {"type": "text", "text": BUY[9:]},
]


@pytest.mark.parametrize(
    ("message", "ending", "outcome"),
    [
        ({"content": "", "reasoning_content": BUY}, "stop", "buy"),
        ({"content": None, "reasoning": f"\n{BUY}"}, "stop", "buy"),
        ({"content": BUY, "reasoning": answer("sell")}, "stop", "buy"),
        ({"content": CHUNKS}, "stop", "buy"),
        ({"content": BUY}, "eos", "buy"),
        ({"content": BUY}, "EOS_TOKEN", "buy"),
        ({"content": "", "reasoning": f"Perhaps {BUY}"}, "stop", "empty_reply"),
        ({"content": "", "reasoning": f"Hm.</think>{BUY}"}, "stop", "empty_reply"),
        ({"content": "", "reasoning": BUY}, "length", "truncated"),
        ({"content": CHUNKS[:1]}, "stop", "empty_reply"),
        ({"content": 5}, "stop", "empty_reply"),
        ({"content": BUY}, None, "unfinished"),
        ({"content": BUY}, "error", "service_error"),
    ],
)
def test_the_shapes_of_a_completion(project, model, message, ending, outcome):
    model.fail(completion(message, ending))
    decision = decide(project, model, extra="retries = 0")
    assert (decision["fault"] or decision["action"]) == outcome


@both_providers
@pytest.mark.parametrize("code", [429, "429", "rate_limit_exceeded"])
def test_an_error_inside_a_200_is_named_and_retried(project, model, provider, code):
    model.fail(error(200, "slow down", code=code))
    assert "429: slow down" in decide(project, model, provider, "retries = 0")["reason"]
    model.fail(error(200, "slow down", code=code), times=1)
    assert decide(project, model, provider)["fault"] is None


@pytest.mark.parametrize(("failures", "fault"), [(1, None), (2, "unfinished")])
def test_a_failed_schema_is_tried_once_more_and_both_are_billed(project, model, failures, fault):
    replies = [Reply("{", "schema_enforcement_failed")] * failures + [BUY]
    model.script = lambda user: replies.pop(0)
    assert decide(project, model, "anthropic")["fault"] == fault
    assert (len(model.requests), project.json("why", 1)["output_tokens"]) == (2, 100)


def test_a_rate_limit_slows_the_calls_down_until_all_are_answered(project, model):
    project.prices(**{f"S{number}": flat_bars(4) for number in range(11)})
    served = [0.0]

    def limit(request):
        if time.monotonic() - served[-1] < 0.2:
            return error(429)
        return served.append(time.monotonic())

    model.fault = limit
    decide(project, model, "anthropic")
    assert [decision["fault"] for decision in project.json("decisions")] == [None] * 12
    assert len(model.requests) < 36


def test_an_overload_uses_up_no_retries_but_a_server_error_does(project, model):
    model.fail(Fault(500, headers=(("Retry-After", "0"),)))
    assert decide(project, model, extra="retries = 1")["fault"] == "service_error"
    assert len(model.requests) == 2
    model.fail(error(529), times=2)
    assert decide(project, model, extra="retries = 1")["fault"] is None


def test_a_model_that_stays_overloaded_is_given_up_on(project, model):
    project.prices(**{f"S{number}": flat_bars(4) for number in range(30)})
    model.fail(error(529, "Overloaded"))
    decide(project, model, extra="max_wait_seconds = 2")
    reasons = [decision["reason"] for decision in project.json("decisions")]
    assert any("529: Overloaded" in reason for reason in reasons)
    assert sum(reason.startswith("Not asked") for reason in reasons) > 15


DENIALS = [
    error(401),
    error(402),
    error(403),
    error(400, "Your credit balance is too low to access the Anthropic API."),
    error(429, details={"error_code": "enforced_spend_limit_reached"}),
    error(429, code="insufficient_quota"),
    error(200, code=402),
    Fault(400, [{"error": {"message": "API key not valid. Please pass a valid API key."}}]),
]
BACKTEST = ("backtest", "--from", DAYS[0], "--to", DAYS[-1], "--all", "--yes")


@pytest.mark.parametrize("denial", DENIALS)
def test_a_backtest_stops_without_credit_or_a_key_and_resumes(project, model, denial):
    project.configure(model.table(), LLM_BOOK)
    model.fault = lambda request: denial if len(model.requests) > 1 else None
    report = project.json(*BACKTEST, exits=1)
    assert (report["unfinished"], len(model.requests)) == (True, 2)
    assert "no_access" in [problem["code"] for problem in report["problems"]]
    model.fault = None
    assert not project.json(*BACKTEST)["unfinished"]
    assert list(map(day_of, model.prompts[2:])) == DAYS[1:]
    resumed = without_ids(project.json("decisions", "--journal", "backtest.db"))
    project(*BACKTEST, "--fresh")
    assert without_ids(project.json("decisions", "--journal", "backtest.db")) == resumed


def test_a_replay_stops_without_credit_and_resumes(project, model):
    project.configure(model.table(extra="concurrency = 1"), LLM_BOOK)
    project.run(*DAYS)
    model.fault = lambda request: error(402) if len(model.requests) > 5 else None
    replay = ("replay", "--without", "news", "--no-floor", "--yes")
    report = project.json(*replay, exits=1)
    assert (report["unfinished"], report["replayed"], report["faults"]) == (True, 1, 0)
    assert len(model.requests) == 6
    assert "HTTP 402" in project(*replay, exits=1).stdout
    model.fault = None
    report = project.json(*replay)
    assert (report["unfinished"], report["replayed"], report["new_calls"]) == (False, 4, 3)


def test_a_workspace_is_named_in_the_error_and_is_no_part_of_the_model(project, model):
    refusal = error(400, "anthropic-workspace-id is required for this key")
    model.fault = lambda r: None if r.headers.get("anthropic-workspace-id") == "w_1" else refusal
    assert "workspace_id" in decide(project, model, "anthropic")["reason"]
    assert decide(project, model, "anthropic", 'workspace_id = "w_1"')["fault"] is None
    assert project.json("why", 1)["model"] == project.json("why", 2)["model"]
    assert model_check(project) == "ok"


def model_check(project):
    checks = project.json("doctor", exits=(0, 1))["checks"]
    return next(check["status"] for check in checks if check["check"] == "model m")


def test_doctor_fails_on_a_model_that_is_unknown_but_not_on_a_server_with_no_list(
    project, model, monkeypatch
):
    project.configure(model.table(), LLM_BOOK)
    model.fail(error(404, "model: claude-sonnet-5-6", type="not_found_error"))
    assert model_check(project) == "failed"
    model.fail(Fault(404))
    assert model_check(project) == "warning"
    monkeypatch.setattr(anthropic, "_OWN_ADDRESS", model.url)
    assert model_check(project) == "failed"


@pytest.mark.parametrize(("listed", "status"), [("models/g", "ok"), ("models/h", "failed")])
def test_doctor_knows_an_id_that_is_listed_with_a_prefix(project, model, listed, status):
    project.configure(model.table(provider="openai", model="g"), LLM_BOOK)
    model.fail(Fault(200, {"data": [{"id": listed}]}))
    assert model_check(project) == status


def test_a_server_that_wants_max_completion_tokens_gets_it_from_then_on(project, model):
    project.prices(B=flat_bars(4))
    refusal = error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    model.fault = lambda request: refusal if "max_tokens" in request.json else None
    assert decide(project, model, extra="concurrency = 1\nretries = 0")["fault"] is None
    assert [r.json.get("max_completion_tokens") for r in model.requests] == [None, 4096, 4096]


@pytest.mark.parametrize(
    ("sent", "fingerprint", "context"),
    [
        (1500, "fp_ollama", 1500),
        (1490, "fp_ollama", 1500),  # The reply overflowed it.
        (1400, "fp_ollama", None),
        (12, "fp_ollama", None),  # A server may count only what it had not cached.
        (12, None, None),
        (256, None, 256),
    ],
)
def test_a_cut_prompt_is_a_fault_that_names_the_context(project, model, sent, fingerprint, context):
    usage = {"prompt_tokens": sent, "completion_tokens": 50}
    reply = completion({"content": BUY}, usage=usage, system_fingerprint=fingerprint)
    loaded = {"models": [{"name": "claude-sonnet-5-6:latest", "context_length": 1500}]}
    model.fault = lambda request: Fault(200, loaded) if request.path == "/api/ps" else reply
    decision = decide(project, model)
    assert decision["action"] == ("hold" if context else "buy")
    assert not context or f"context of {context:,} tokens" in decision["reason"]
    model.fault = None
    assert decide(project, model)["fault"] is None


def assert_no_part_of_the_key(key, *texts):
    assert not [at for at in range(len(key) - 3) if key[at : at + 4] in " ".join(texts)]


@both_providers
@pytest.mark.parametrize(
    "echo", ["x " * 80 + KEY, f"bad: {KEY[:20]}", f"bad: {KEY[:6]}****{KEY[-4:]}.", f"…{KEY[-4:]}"]
)
def test_no_part_of_an_echoed_key_is_kept(project, model, provider, echo):
    project.write(".env", f"MY_KEY={KEY}")
    project.configure(model.table(provider=provider, extra='api_key_env = "MY_KEY"'), LLM_BOOK)
    model.fail(error(401, echo))
    output = project("run", "--as-of", DAYS[0], "-vv", exits=1).output
    assert_no_part_of_the_key(KEY, output, project("why", 1).output)


@pytest.mark.parametrize(
    "pasted", [KEY, KEY[3:], f"gsk_{KEY[3:]}", KEY[3:].upper(), "9f86d081884c7d659a2f"]
)
def test_a_key_in_place_of_a_variable_is_not_printed(project, model, pasted):
    project.configure(model.table(extra=f'api_key_env = "{pasted}"'), LLM_BOOK)
    for command in ("run", "doctor"):
        output = project(command, exits=(1, 2)).output
        assert "api_key_env" in output
        assert_no_part_of_the_key(pasted, output)


def test_two_models_that_hang_get_one_round_of_calls_each(project, model):
    project.prices(**{f"S{number}": flat_bars(4) for number in range(30)})
    with ModelServer() as other:
        configure_two(project, model, other, "timeout_seconds = 1")
        for server in (model, other):
            server.fail(Fault(hang=True))
        project.run(DAYS[0], exits=1)
    decisions = project.json("decisions")
    assert {decision["fault"] for decision in decisions} == {"timeout"}
    asked = [d["book"] for d in decisions if not d["reason"].startswith("Not asked")]
    assert asked == ["llm"] * 8 + ["shadow"] * 8
    # On a busy machine a call may time out before it is sent.
    assert max(len(model.requests), len(other.requests)) <= 8


@pytest.mark.parametrize(("cap", "each"), [(100, 12), (7, 3)])
def test_calls_that_start_early_are_made_once_and_keep_to_the_cap(project, model, cap, each):
    project.prices(**{f"S{number}": flat_bars(4) for number in range(11)})
    with ModelServer() as other:
        configure_two(project, model, other, "timeout_seconds = 45", f"daily_calls = {cap}")

        def once_the_other_is_asked(request):
            give_up = time.monotonic() + 40
            while not other.requests and time.monotonic() < give_up:
                time.sleep(0.01)
            return None if other.requests else Fault(400)

        model.fault = once_the_other_is_asked
        project.run(DAYS[0], exits=(0, 1))
    served = [decision["book"] for decision in project.json("decisions") if not decision["fault"]]
    assert served == ["llm"] * each + ["shadow"] * each
    assert (len(model.requests), len(other.requests)) == (each, each)


def configure_two(project, model, other, extra, budget=""):
    shadow = LLM_BOOK.replace("books.llm", "books.shadow").replace('"m"', '"n"')
    tables = model.table(extra=extra), other.table("n", extra=extra)
    project.configure(f'live = "llm"\n[budget]\n{budget}', *tables, LLM_BOOK, shadow)
