"""The scripted model on loopback, with Anthropic's and OpenAI's batches as well."""

import json
import math
import random
import re
import time
from dataclasses import dataclass, field
from email import message_from_bytes

from support import batch_wire as wire
from support.http import ErrorReply, Fault, Request
from support.model_server import ModelServer

PROVIDERS = ("anthropic", "openai")
MAX_REQUESTS = {"anthropic": 100_000, "openai": 50_000}
MAX_BYTES = {"anthropic": 256_000_000, "openai": 200_000_000}
_MAX_PAGE = {"anthropic": 1000, "openai": 100}
_DIRECT_PATHS = {"anthropic": "/v1/messages", "openai": "/v1/chat/completions"}
_BATCH_PATH = re.compile(r"/v1(/messages)?/batches(?:/([^/]+))?(/cancel|/results)?")
_FILE_PATH = re.compile(r"/v1/files(?:/([^/]+))?(/content)?")

CREATION_FAULTS = {
    # The batch is created, and the client does not hear of it.
    "hangs": Fault(hang=True, after=True),
    "drops": Fault(after=True),
    "500": Fault(500, wire.error("api_error", "made-up failure"), after=True),
    # No batch is created, and the client cannot know that.
    "hangs before": Fault(hang=True),
    "drops before": Fault(),
    "500 before": Fault(500, wire.error("api_error", "made-up failure")),
    # No batch is created, and the client is told so.
    "400": Fault(400, wire.error("invalid_request_error", "made-up refusal")),
    "401": Fault(401, wire.error("authentication_error", "invalid x-api-key")),
    "429": Fault(429, wire.error("rate_limit_error", "made-up limit")),
}


@dataclass(frozen=True)
class Billed:
    """One request that the model answered. `batch` and `custom_id` are None for a direct call."""

    prompt: str
    input_tokens: int
    output_tokens: int
    body: dict
    batch: str | None = None
    custom_id: str | None = None


@dataclass
class StoredBatch:
    """A batch as the provider keeps it."""

    id: str
    provider: str
    requests: dict
    """Each request's body, by `custom_id`."""
    created_at: float
    polls_left: float
    metadata: dict | None = None
    input_file: str | None = None
    is_foreign: bool = False
    polls: int = 0
    is_cancelled: bool = False
    failure: tuple[str, str] | None = None
    """The code and message with which OpenAI fails the whole batch."""
    results: dict | None = None
    """Each request's fate and its response, if any, by `custom_id`. None until it ends."""
    has_results: bool = True
    files: dict = field(default_factory=dict)
    """The ids of OpenAI's "output" and "error" files, of those that exist."""

    @property
    def ended(self):
        return self.results is not None

    @property
    def prompts(self):
        return [_prompt(body) for body in self.requests.values()]


class BatchServer(ModelServer):
    """A `ModelServer` that also takes batches, and answers them from the same `script`.

    It keeps the documented limits: sizes, the rules for `custom_id`, states and the paging of
    lists. Results come shuffled, and OpenAI's failed requests in a file of their own. A batch is
    answered and billed at the moment when it ends.

    To see what happened:
        billed          A `Billed` for each request that was answered, direct or in a batch.
        batches         The client's batches as `StoredBatch`, oldest first, forgotten ones too.
        creations       The HTTP requests that tried to create a batch.
        prompts         The prompts of the direct calls alone.
        files           OpenAI's stored files, by id.

    To set what happens:
        polls = 2       A new batch shows as running for two looks at it. At 0 it ends at once.
        hold()          New batches run until `release()`, which ends all that are running.
        on_poll = f     `f(batch)` is called at each look at a batch: the moment to kill a client.
        fate = f        `f(prompt)` gives "succeeded", "errored", "invalid" or "expired". Only
                        the first is billed. "errored" is a 500, and "invalid" a 400.
        done_at_cancel  The share of its requests that a cancelled batch has answered: 0.5.
        queue_tokens    OpenAI fails a batch that takes the running ones past that many tokens.
        max_requests, max_bytes     The limits of one batch, by provider.
        fail_creation(how, times)   See `CREATION_FAULTS`. It sets the `fault` hook.
        cut_downloads = 1           That many downloads of results stop halfway.
        edit_results = f            `f(lines)` gives the lines of bytes that a download sends.
        add_foreign(provider, ...)  Someone else's batch in the same account.
        forget(batch), forget_results(batch)    As the provider does after a month.
        clock = f       Gives the Unix time with which a new batch is stamped.
    """

    def __init__(self, *script, seed=0):
        super().__init__(*script)
        self.billed: list[Billed] = []
        self.batches: list[StoredBatch] = []
        self.files: dict[str, bytes] = {}
        self.polls = 0
        self.on_poll = lambda batch: None
        self.fate = lambda prompt: "succeeded"
        self.done_at_cancel = 0.5
        self.queue_tokens = math.inf
        self.max_requests, self.max_bytes = dict(MAX_REQUESTS), dict(MAX_BYTES)
        self.cut_downloads = 0
        self.edit_results = lambda lines: lines
        self.clock = time.time
        self.results_host = self.url
        """The start of Anthropic's `results_url`."""
        self._account: dict[str, StoredBatch] = {}
        self._chance = random.Random(seed)

    @property
    def prompts(self):
        direct = (one for one in self.received("POST") if one.path in _DIRECT_PATHS.values())
        return [_prompt(request.json) for request in direct]

    @property
    def creations(self):
        return [request for request in self.requests if _is_creation(request)]

    def hold(self):
        self.polls = math.inf

    def release(self):
        """End the client's running batches, and let new ones end at once."""
        with self.lock:
            self.polls = 0
            for batch in self.batches:
                self.end(batch)

    def fail_creation(self, how, times=1):
        """Meet the next creations with a `Fault`, or with the one in `CREATION_FAULTS` so named."""
        fault = how if isinstance(how, Fault) else CREATION_FAULTS[how]

        def hook(request):
            nonlocal times
            if times > 0 and _is_creation(request):
                times -= 1
                return fault
            return None

        self.fault = hook

    def add_foreign(self, provider, requests=3, *, age=0, ended=True, metadata=None):
        """Add someone else's batch, created `age` seconds ago. It is never in `billed`."""
        body = {"model": "theirs", "messages": [{"role": "user", "content": "Someone else's."}]}
        with self.lock:
            batch = self._store(provider, {f"theirs-{n}": body for n in range(requests)}, metadata)
            batch.is_foreign, batch.polls_left = True, math.inf
            batch.created_at -= age
            if ended:
                self.end(batch)
        return batch

    def forget(self, batch):
        with self.lock:
            self.forget_results(batch)
            del self._account[batch.id]

    def forget_results(self, batch):
        with self.lock:
            batch.has_results = False
            for file in batch.files.values():
                self.files.pop(file, None)

    def end(self, batch):
        """Answer a batch's requests and end it, unless it has ended."""
        with self.lock:
            if batch.ended:
                return
            ids = [] if batch.failure else list(batch.requests)
            self._chance.shuffle(ids)
            reached = int(len(ids) * self.done_at_cancel) if batch.is_cancelled else len(ids)
            results = {custom_id: self._run(batch, custom_id) for custom_id in ids[:reached]}
            batch.results = results | dict.fromkeys(ids[reached:], ("canceled", None))
            if batch.provider == "openai":
                for kind, content in wire.openai_files(batch).items():
                    batch.files[kind] = self._new_id("file-")
                    self.files[batch.files[kind]] = content

    def answer(self, request):
        if route := _BATCH_PATH.fullmatch(request.path):
            provider = "anthropic" if route[1] else "openai"
            return self._answer_on_batches(request, provider, route[2], route[3])
        if route := _FILE_PATH.fullmatch(request.path):
            return self._answer_on_files(request, route[1])
        status, response = super().answer(request)
        if request.method == "POST":
            self._bill(request.json, response)
        return status, response

    def _answer_on_batches(self, request, provider, batch_id, action):
        if batch_id is None and request.method == "POST":
            return 200, self._create(request, provider)
        if batch_id is None:
            return 200, self._page(provider, request.query)
        batch = self._account.get(batch_id)
        if batch is None or batch.provider != provider:
            raise _not_found(f"No batch found with id '{batch_id}'.")
        if action == "/results":
            if not (batch.ended and batch.has_results):
                raise _not_found(f"Batch '{batch_id}' has no available results.")
            return self._download(wire.anthropic_results(batch))
        if action == "/cancel":
            if batch.ended:
                status = 400 if provider == "anthropic" else 409
                raise _invalid("Cannot cancel a batch that has ended.", status)
            batch.is_cancelled, batch.polls_left = True, 0
            return 200, self._shown(batch)
        self.on_poll(batch)
        if batch.polls_left <= 0:
            self.end(batch)
        batch.polls += 1
        batch.polls_left -= 1
        return 200, self._shown(batch)

    def _answer_on_files(self, request, file):
        if file is None:
            return 200, self._upload(request)
        if file not in self.files:
            raise _not_found(f"No such File object: {file}")
        if request.method == "DELETE":
            del self.files[file]
            for batch in self.batches:
                if batch.input_file == file and not batch.ended:
                    batch.failure = ("invalid_request", f"Cannot find file {file}.")
            return 200, {"id": file, "object": "file", "deleted": True}
        return self._download(self.files[file])

    def _upload(self, request):
        head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
        form = {
            part.get_param("name", header="content-disposition"): part
            for part in message_from_bytes(head + request.body).get_payload()
        }
        content = form["file"].get_payload(decode=True)
        is_jsonl = form["file"].get_filename().endswith(".jsonl")
        if form["purpose"].get_payload() != "batch" or not is_jsonl:
            raise _invalid("Invalid file format for Batch API. Must be .jsonl")
        if len(content) > self.max_bytes["openai"]:
            raise _invalid("File is too large.")
        file = self._new_id("file-")
        self.files[file] = content
        return {"id": file, "object": "file", "purpose": "batch", "bytes": len(content)}

    def _create(self, request, provider):
        create = self._create_at_anthropic if provider == "anthropic" else self._create_at_openai
        batch = create(request)
        self.batches.append(batch)
        shown = self._shown(batch)
        if batch.polls_left <= 0 or batch.failure:
            self.end(batch)
        return shown

    def _create_at_anthropic(self, request):
        if len(request.body) > self.max_bytes["anthropic"]:
            raise ErrorReply(413, wire.error("request_too_large", "Request exceeds the maximum."))
        entries = request.json["requests"]
        requests = {entry["custom_id"]: entry["params"] for entry in entries}
        if not 0 < len(entries) <= self.max_requests["anthropic"]:
            raise _invalid("requests: too few or too many items")
        if not all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", custom_id) for custom_id in requests):
            raise _invalid("custom_id: String should match pattern '^[a-zA-Z0-9_-]{1,64}$'")
        if len(requests) < len(entries):
            raise _invalid("custom_id: must be unique within a batch")
        return self._store("anthropic", requests)

    def _create_at_openai(self, request):
        """Store the batch. What is wrong inside its file fails it later, as at OpenAI."""
        asked = request.json
        file, metadata = asked["input_file_id"], asked.get("metadata")
        if file not in self.files:
            raise _invalid(f"Cannot find file {file}.")
        if asked["completion_window"] != "24h" or asked["endpoint"] != _DIRECT_PATHS["openai"]:
            raise _invalid("Invalid completion_window or endpoint.")
        if any(len(key) > 64 or len(value) > 512 for key, value in (metadata or {}).items()):
            raise _invalid("Invalid 'metadata': string too long.")
        lines = [json.loads(line) for line in self.files[file].splitlines()]
        batch = self._store("openai", {line["custom_id"]: line["body"] for line in lines}, metadata)
        batch.input_file = file
        running = [one for one in self.batches if one.provider == "openai" and not one.ended]
        queued = sum(len(prompt) // 4 for one in [*running, batch] for prompt in one.prompts)
        if not lines:
            batch.failure = ("empty_file", "The input file is empty.")
        elif len(lines) > self.max_requests["openai"]:
            batch.failure = ("too_many_tasks", "The input file has too many requests.")
        elif len(batch.requests) < len(lines):
            batch.failure = ("duplicate_custom_id", "The custom_id is not unique.")
        elif any((line["method"], line["url"]) != ("POST", asked["endpoint"]) for line in lines):
            batch.failure = ("url_mismatch", "The URL does not match the batch's endpoint.")
        elif len({body["model"] for body in batch.requests.values()}) > 1:
            batch.failure = ("model_mismatch", "A batch takes one model.")
        elif queued > self.queue_tokens:
            limit = f"Enqueued token limit reached. Limit: {self.queue_tokens:,} enqueued tokens."
            batch.failure = ("token_limit_exceeded", limit)
        return batch

    def _store(self, provider, requests, metadata=None):
        batch_id = self._new_id("msgbatch_" if provider == "anthropic" else "batch_")
        batch = StoredBatch(batch_id, provider, requests, self.clock(), self.polls, metadata)
        self._account[batch_id] = batch
        return batch

    def _page(self, provider, query):
        """Return one page of the account's batches, newest first."""
        limit = int(query.get("limit", 20))
        if not 1 <= limit <= _MAX_PAGE[provider]:
            raise _invalid("limit: out of range")
        own = [batch for batch in self._account.values() if batch.provider == provider]
        ids = [batch.id for batch in sorted(own, key=lambda batch: batch.created_at)][::-1]
        after = query.get("after_id" if provider == "anthropic" else "after")
        rest = ids[ids.index(after) + 1 :] if after else ids
        page = rest[:limit]
        return {
            "data": [self._shown(self._account[batch_id]) for batch_id in page],
            "has_more": len(rest) > limit,
            "first_id": page[0] if page else None,
            "last_id": page[-1] if page else None,
        }

    def _run(self, batch, custom_id):
        """Return a request's fate and, if it succeeds, the response that a direct call gets."""
        body = batch.requests[custom_id]
        if batch.is_foreign:
            return "succeeded", wire.FOREIGN_RESPONSES[batch.provider]
        fate = self.fate(_prompt(body))
        if fate != "succeeded":
            return fate, None
        direct = Request("POST", _DIRECT_PATHS[batch.provider], {}, {}, json.dumps(body).encode())
        _, response = super().answer(direct)
        self._bill(body, response, batch.id, custom_id)
        return fate, response

    def _bill(self, body, response, batch=None, custom_id=None):
        usage = response["usage"]
        sent = usage.get("input_tokens", usage.get("prompt_tokens"))
        received = usage.get("output_tokens", usage.get("completion_tokens"))
        self.billed.append(Billed(_prompt(body), sent, received, body, batch, custom_id))

    def _download(self, content):
        content = b"".join(self.edit_results(content.splitlines(keepends=True)))
        if self.cut_downloads <= 0:
            return 200, content
        self.cut_downloads -= 1
        head = f"HTTP/1.1 200 OK\r\nContent-Length: {len(content)}\r\n\r\n".encode()
        return Fault(raw=head + content[: len(content) // 2])

    def _shown(self, batch):
        if batch.provider == "anthropic":
            return wire.anthropic_batch(batch, self.results_host)
        return wire.openai_batch(batch)

    def _new_id(self, prefix):
        return f"{prefix}{self._chance.getrandbits(96):024x}"


def _prompt(body):
    return body["messages"][-1]["content"]


def _is_creation(request):
    return request.method == "POST" and request.path.endswith("/batches")


def _invalid(message, status=400):
    return ErrorReply(status, wire.error("invalid_request_error", message))


def _not_found(message):
    return ErrorReply(404, wire.error("not_found_error", message))
