"""Downloading the results of a provider's batch, and where the key goes."""

from datetime import UTC, datetime

import pytest

from support.batch_requests import KEY, OUTLOOKS, SCHEMA, answers, only_openai, requests, texts
from support.batch_server import BatchServer
from support.batch_wire import error
from support.http import DRIPS, Fault
from trader_core import (
    BatchRejected,
    Request,
    ServiceError,
)


def on_download(server, fault):
    server.fault = lambda request: fault if request.path.endswith(("results", "content")) else None


def test_results_may_be_larger_than_one_response(server, batches):
    server.script = lambda user: user + "." * 2**20
    results = texts(batches.results(batches.submit(requests(10), "label").id))
    assert results == {f"r{n}": server.script(f"prompt {n}") for n in range(10)}


@pytest.mark.parametrize(
    "edit",
    [
        None,
        lambda lines: lines[:-1],
        lambda lines: [*lines[:-1], lines[-1][:-9]],
        lambda lines: [],
        lambda lines: [b"<p>Sign in to this network</p>\n"] * 9,
    ],
    ids=["dropped", "between lines", "inside a line", "empty", "a web page"],
)
def test_a_cut_download_is_raised_and_can_be_repeated(server, batches, edit):
    batch = batches.submit(requests(4), "label").id
    if edit:
        server.edit_results = edit
    else:
        server.cut_downloads = 1
    with pytest.raises(ServiceError, match=r"cut short|could not be read"):
        list(batches.results(batch))
    server.edit_results = lambda lines: lines
    assert texts(batches.results(batch)) == answers(4)


@pytest.mark.parametrize(
    "line",
    [b'{"custom_id": "r', b"\xff\xfe", b"[" * 10**5, b"[1]", b'{"custom_id": 1}', b"x" * 9 * 2**20],
    ids=["cut", "no text", "deep", "a list", "no id", "long"],
)
def test_a_malformed_line_loses_no_other(server, batches, line):
    server.edit_results = lambda lines: [lines[0], line + b"\n", *lines[2:]]
    results = texts(batches.results(batches.submit(requests(4), "label").id))
    assert len(results) == 3
    assert results.items() <= answers(4).items()


def test_the_ends_of_lines_make_no_difference(server, batches):
    server.edit_results = lambda lines: [b"\xef\xbb\xbf", b"\r\n\r\n".join(map(bytes.strip, lines))]
    assert texts(batches.results(batches.submit(requests(3), "label").id)) == answers(3)


@pytest.mark.parametrize(
    "fault",
    [*DRIPS.values(), Fault(raw=DRIPS["body"].drip, hang=True)],
    ids=[*DRIPS, "stalls"],
)
def test_a_download_cannot_hang(server, make_model, batches, fault):
    batch = batches.submit(requests(1), "label").id
    on_download(server, fault)
    with pytest.raises(TimeoutError):
        list(make_model(timeout_seconds=0.3).batches().results(batch))


def test_the_key_goes_to_the_configured_server_alone(server, make_model):
    batches = make_model(api_key_env="MADE_UP_KEY").batches()
    with BatchServer() as other:
        server.results_host = other.url
        batch = batches.submit(requests(1), "label").id
        assert texts(batches.results(batch)) == answers(1)
        on_download(server, Fault(307, headers=(("Location", other.url),)))
        with pytest.raises(ServiceError, match="HTTP 307"):
            list(batches.results(batch))
    assert not other.requests
    assert all(KEY in str(request.headers) for request in server.requests)


def test_every_call_has_the_headers_of_a_direct_one(server, make_model, provider):
    model = make_model(**{"anthropic": {"workspace_id": "wrkspc_1"}, "openai": {}}[provider])
    model.ask(requests(1)["r0"])
    server.hold()
    batches = model.batches()
    batch = batches.submit(requests(2), "label").id
    batches.created_since(datetime.now(UTC))
    batches.cancel(batch)
    list(batches.results(batch))
    names = ("authorization", "x-api-key", "anthropic-workspace-id")
    sent = {tuple(map(request.headers.get, names)) for request in server.requests}
    assert sent == {(None, None, "wrkspc_1" if provider == "anthropic" else None)}


def test_no_error_shows_the_key(server, make_model):
    batches = make_model(api_key_env="MADE_UP_KEY").batches()
    server.fate = lambda prompt: "invalid"
    server.edit_results = lambda lines: [lines[0].replace(b"made-up", KEY.encode())]
    [(_, outcome)] = batches.results(batches.submit(requests(1), "label").id)
    server.fail_creation(Fault(400, error("invalid_request_error", f"bad {KEY[:20]}")))
    with pytest.raises(BatchRejected) as raised:
        batches.submit(requests(1), "label")
    for message in (str(outcome), str(raised.value)):
        assert "[redacted]" in message
        assert KEY[:12] not in message


def test_a_failure_names_the_proxy(server, make_model, monkeypatch):
    monkeypatch.setattr("trader_plugins.http.proxy.is_loopback", lambda host: False)
    with BatchServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:made-up-password@"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        batches = make_model().batches()
        batch = batches.submit(requests(2), "label").id
        proxy.cut_downloads = 1
        with pytest.raises(ServiceError, match=f"cut short .through the proxy {proxy.url}"):
            list(batches.results(batch))
    assert not server.requests


@only_openai
def test_a_forecast_is_read_without_a_schema_and_from_reasoning(server, make_model):
    server.script = lambda user: OUTLOOKS
    server.edit_results = lambda lines: [lines[0].replace(b'"content"', b'"reasoning"')]
    batches = make_model(json_schema=False).batches()
    assert texts(batches.results(batches.submit(requests(1), "label").id)) == {"r0": OUTLOOKS}
    assert "response_format" not in server.billed[0].body


def test_a_forecast_that_a_local_server_has_cut_is_refused(server, make_model):
    usage = {"input_tokens": 4096, "prompt_tokens": 4096}
    body = {"content": [], "choices": [{"message": {"content": OUTLOOKS}}], "usage": usage}
    server.fail(Fault(200, body))
    with pytest.raises(ServiceError, match="context of 4,096 tokens"):
        make_model().ask(Request("Judge.", "<symbol A>\n" * 3000, SCHEMA))
