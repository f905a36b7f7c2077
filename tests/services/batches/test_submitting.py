"""Creating, following, finding and cancelling a provider's batch."""

import json
import socket
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.batch_requests import (
    SCHEMA,
    answers,
    only_anthropic,
    only_openai,
    requests,
    texts,
)
from support.batch_wire import error
from support.http import Fault
from trader_core import (
    AccessDenied,
    BatchRejected,
    NoCoverage,
    RateLimited,
    Request,
    ServiceError,
)

SURELY_ABSENT = (AccessDenied, BatchRejected, RateLimited)


def test_a_batch_sends_and_reads_what_a_direct_call_does(server, make_model):
    model = make_model(effort="low", max_tokens=77)
    request = Request("Judge.", 'Société\u2028"générale"\r\n📈', SCHEMA)
    batch = model.batches().submit({"one": request}, "label")
    assert dict(model.batches().results(batch.id)) == {"one": model.ask(request)}
    in_batch, direct = server.billed
    assert (in_batch.batch, direct.batch) == (batch.id, None)
    assert in_batch.body == direct.body
    assert json.dumps(SCHEMA) in json.dumps(direct.body)


def test_a_batch_is_followed_to_its_end(server, batches, provider):
    server.polls = 3
    created = batches.submit(requests(5), "label")
    with pytest.raises(ServiceError, match="has not ended"):
        list(batches.results(created.id))
    seen = [created, *(batches.status(created.id) for _ in range(3))]
    assert [batch.ended for batch in seen] == [False, False, False, True]
    assert created.requests == {"anthropic": 5, "openai": None}[provider]
    assert seen[1].done == {"anthropic": None, "openai": 0}[provider]
    assert {batch.label for batch in seen} == {{"anthropic": None, "openai": "label"}[provider]}
    assert (seen[-1].requests, seen[-1].done, seen[-1].refusal) == (5, 5, None)
    assert texts(batches.results(created.id)) == answers(5)


def test_each_request_gets_its_own_outcome(server, batches):
    fates = ["succeeded", "errored", "invalid", "expired"]

    @settings(max_examples=10)
    @given(st.lists(st.tuples(st.text(), st.sampled_from(fates)), min_size=1, max_size=8))
    def check(cases):
        asked = {f"r{n}": (f"{n} {text}", fate) for n, (text, fate) in enumerate(cases)}
        server.fate = dict(asked.values()).get
        prompts = {key: Request("Judge.", user, SCHEMA) for key, (user, _) in asked.items()}
        results = list(batches.results(batches.submit(prompts, "label").id))
        assert sorted(key for key, _ in results) == sorted(asked)
        for key, outcome in results:
            user, fate = asked[key]
            if fate == "succeeded":
                assert outcome.text == f"On {user}"
            else:
                words = {"errored": "HTTP 500", "invalid": "HTTP 400", "expired": "expired"}
                assert isinstance(outcome, ServiceError)
                assert words[fate] in str(outcome)

    check()


def test_a_cancelled_batch_keeps_the_replies_that_it_has(server, batches):
    server.hold()
    batch = batches.submit(requests(6), "label").id
    batches.cancel(batch)
    assert batches.status(batch).ended
    batches.cancel(batch)
    results = dict(batches.results(batch))
    assert set(texts(results.items())) == {one.custom_id for one in server.billed}
    assert sum("cancelled" in str(outcome) for outcome in results.values()) == 3


def test_a_cancellation_that_fails_is_raised(server, batches):
    server.hold()
    batch = batches.submit(requests(1), "label").id
    server.fail(Fault(500), on="/cancel")
    with pytest.raises(ServiceError, match="HTTP 500"):
        batches.cancel(batch)


@pytest.mark.parametrize(
    "fault",
    [
        "hangs",
        "drops",
        "500",
        *(Fault(status, after=True) for status in (200, 303, 408, 503, 529)),
        Fault(500, error("api_error", "could not read the credit balance"), after=True),
        Fault(200, error("rate_limit_error", "made up"), after=True),
    ],
)
def test_a_creation_in_doubt_is_sent_once_and_can_be_found(server, make_model, batches, fault):
    start = datetime.now(UTC)
    server.fail_creation(fault)
    model = make_model(retries=3, timeout_seconds=3 if fault == "hangs" else 60)
    with pytest.raises(TimeoutError if fault == "hangs" else ServiceError) as raised:
        model.batches().submit(requests(2), "label")
    assert not isinstance(raised.value, SURELY_ABSENT)
    assert len(server.creations) == 1
    assert not server.received("DELETE")
    [found] = batches.created_since(start)
    assert texts(batches.results(found.id)) == answers(2)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("400", BatchRejected),
        ("401", AccessDenied),
        ("429", RateLimited),
        (Fault(400, error("invalid_request_error", "credit balance is too low")), AccessDenied),
        (Fault(308), BatchRejected),
    ],
)
def test_a_refused_creation_says_so_and_leaves_nothing(server, make_model, fault, kind):
    server.fail_creation(fault)
    with pytest.raises(kind):
        make_model(retries=3).batches().submit(requests(2), "label")
    assert (len(server.creations), server.batches, server.files) == (1, [], {})


def test_a_refused_connection_created_nothing(server, batches):
    server.stop()
    with pytest.raises(BatchRejected, match="could not be reached"):
        batches.submit(requests(1), "label")


@only_anthropic
def test_a_creation_is_not_sent_once_its_deadline_has_passed(server, make_model, monkeypatch):
    resolve, hung_up = socket.getaddrinfo, threading.Event()
    close = server._http.shutdown_request

    def slowly(*arguments):
        time.sleep(0.6)
        return resolve(*arguments)

    monkeypatch.setattr(socket, "getaddrinfo", slowly)
    monkeypatch.setattr(server._http, "shutdown_request", lambda one: (close(one), hung_up.set()))
    with pytest.raises(TimeoutError):
        make_model(timeout_seconds=0.5).batches().submit(requests(1), "label")
    hung_up.wait(5)
    assert not server.creations


@pytest.mark.parametrize("status", [404, 405, 501])
def test_a_server_without_batches_says_what_to_set(server, batches, status):
    server.fail(Fault(status, "page not found"))
    with pytest.raises(BatchRejected, match=r"offers no batches.*batch = false"):
        batches.submit(requests(1), "label")


def test_a_batch_above_the_limit_on_size_is_rejected(server, batches, provider):
    server.max_bytes[provider] = 1000
    with pytest.raises(BatchRejected):
        batches.submit(requests(5), "label")


@only_openai
@pytest.mark.parametrize("fault", [Fault(500), Fault(), Fault(hang=True), Fault(200, {})])
def test_a_failed_upload_created_nothing(server, make_model, fault):
    server.fail(fault, on="POST /v1/files")
    with pytest.raises(BatchRejected, match="upload"):
        make_model(timeout_seconds=0.3).batches().submit(requests(1), "label")
    assert not server.creations


@only_openai
@pytest.mark.parametrize("is_full", [True, False])
def test_a_batch_that_fails_whole_says_why(server, batches, is_full):
    if is_full:
        server.queue_tokens = 1
    else:
        server.max_requests["openai"] = 1
    batch = batches.status(batches.submit(requests(2), "label").id)
    assert batch.ended
    assert type(batch.refusal) is (RateLimited if is_full else ServiceError)
    assert ("Enqueued token limit" if is_full else "too many requests") in str(batch.refusal)
    assert server.files == {}
    assert list(batches.results(batch.id)) == []


@only_openai
def test_only_our_own_upload_is_deleted_and_only_at_the_end(server, batches):
    list(batches.results(server.add_foreign("openai").id))
    server.polls = 1
    batch = batches.submit(requests(2), "label").id
    assert not batches.status(batch).ended
    assert not server.received("DELETE")
    assert texts(batches.results(batch)) == answers(2)
    assert server.batches[0].input_file not in server.files
    assert texts(batches.results(batch)) == answers(2)


@only_openai
@pytest.mark.parametrize("teacher", ["a direct call", "a batch"])
def test_the_name_of_the_token_limit_is_learnt(server, make_model, teacher):
    model, said = make_model(), "Use 'max_completion_tokens' instead."
    batches = model.batches()
    if teacher == "a batch":
        server.fate = lambda prompt: "invalid"
        server.edit_results = lambda lines: [lines[0].replace(b"made-up", said.encode())]
        list(batches.results(batches.submit(requests(1), "label").id))
    else:
        server.fail(Fault(400, error("invalid_request_error", said)), times=1)
        model.ask(requests(1)["r0"])
    batches.submit(requests(1), "label")
    body = server.batches[-1].requests["r0"]
    assert "max_completion_tokens" in body
    assert "max_tokens" not in body


def test_the_list_is_paged_back_to_the_time_and_no_further(server, batches, provider):
    for _ in range(150):
        server.add_foreign(provider, 1, age=7200)
    recent = [server.add_foreign(provider, 1, age=60).id for _ in range(120)]
    found = batches.created_since(datetime.now(UTC) - timedelta(hours=1))
    assert sorted(batch.id for batch in found) == sorted(recent)
    assert {batch.label for batch in found} == {{"anthropic": None, "openai": ""}[provider]}
    assert len(server.requests) == 2


def test_a_batch_of_the_same_second_is_listed(server, batches):
    server.clock = lambda: 1_800_000_000.7
    batch = batches.submit(requests(1), "label")
    [found] = batches.created_since(datetime.fromtimestamp(1_800_000_000.5, UTC))
    assert found.id == batch.id


@pytest.mark.parametrize("body", ["<html>", {}, {"data": [{"id": "no-time"}]}, "repeats"])
def test_a_broken_list_is_not_taken_for_an_empty_one(server, batches, body):
    batches.submit(requests(1), "label")
    if body == "repeats":
        body = {"data": [server._shown(server.batches[0])], "has_more": True}
    server.fail(Fault(200, body))
    with pytest.raises(ServiceError):
        batches.created_since(datetime(2020, 1, 1, tzinfo=UTC))


def test_what_the_provider_has_forgotten_is_no_coverage(server, batches):
    batch = batches.submit(requests(1), "label").id
    server.forget_results(server.batches[0])
    assert batches.status(batch).ended
    with pytest.raises(NoCoverage, match="no longer keeps"):
        list(batches.results(batch))
    server.forget(server.batches[0])
    for call in (batches.status, batches.cancel):
        with pytest.raises(NoCoverage, match="knows no batch"):
            call(batch)


def test_a_read_is_retried(server, make_model):
    batches = make_model(retries=1).batches()
    batch = batches.submit(requests(1), "label").id
    server.fail(Fault(500), times=1)
    assert batches.status(batch).ended
