"""The JSON in which Anthropic and OpenAI show a batch and its results."""

import json
from collections import Counter
from datetime import UTC, datetime

_DAY_SECONDS = 86_400
_ERRORS = {
    "errored": (500, "api_error", "made-up failure of one request"),
    "invalid": (400, "invalid_request_error", "made-up refusal of one request"),
}
_NEVER_RAN = {
    "expired": ("batch_expired", "The completion window expired before this request ran."),
    "canceled": ("batch_cancelled", "The batch was cancelled before this request ran."),
}
FOREIGN_RESPONSES = {
    "anthropic": {"content": [{"type": "text", "text": "Theirs."}], "stop_reason": "end_turn"},
    "openai": {"choices": [{"message": {"content": "Theirs."}, "finish_reason": "stop"}]},
}


def error(kind, message):
    return {"type": "error", "error": {"type": kind, "message": message}}


def anthropic_batch(batch, results_host):
    fates = _fates(batch)
    running = "canceling" if batch.is_cancelled else "in_progress"
    results_url = f"{results_host}/v1/messages/batches/{batch.id}/results"
    return {
        "id": batch.id,
        "type": "message_batch",
        "processing_status": "ended" if batch.ended else running,
        "request_counts": {
            "processing": 0 if batch.ended else len(batch.requests),
            "succeeded": fates["succeeded"],
            "errored": fates["errored"] + fates["invalid"],
            "canceled": fates["canceled"],
            "expired": fates["expired"],
        },
        "created_at": _rfc_3339(batch.created_at),
        "expires_at": _rfc_3339(batch.created_at + _DAY_SECONDS),
        "archived_at": None if batch.has_results else _rfc_3339(batch.created_at),
        "results_url": results_url if batch.ended else None,
    }


def anthropic_results(batch):
    lines = []
    for custom_id, (fate, response) in batch.results.items():
        result = {"type": fate}
        if fate == "succeeded":
            result["message"] = response
        elif fate in _ERRORS:
            result = {"type": "errored", "error": error(*_ERRORS[fate][1:])}
        lines.append({"custom_id": custom_id, "result": result})
    return _jsonl(lines)


def openai_batch(batch):
    status, fates = _openai_status(batch), _fates(batch)
    errors = None
    if status == "failed":
        code, message = batch.failure
        errors = {"object": "list", "data": [{"code": code, "message": message, "line": None}]}
    return {
        "id": batch.id,
        "object": "batch",
        "endpoint": "/v1/chat/completions",
        "completion_window": "24h",
        "status": status,
        "created_at": int(batch.created_at),
        "input_file_id": batch.input_file or "file-theirs",
        "output_file_id": batch.files.get("output"),
        "error_file_id": batch.files.get("error"),
        "errors": errors,
        "metadata": batch.metadata,
        "request_counts": {
            "total": 0 if status in ("validating", "failed") else len(batch.requests),
            "completed": fates["succeeded"],
            "failed": fates.total() - fates["succeeded"],
        },
    }


def openai_files(batch):
    """Return the content of the "output" file and of the "error" file, of those that have lines."""
    files = {}
    for custom_id, (fate, response) in batch.results.items():
        line = {"id": "batch_req_1", "custom_id": custom_id, "response": None, "error": None}
        if fate == "succeeded":
            line["response"] = {"status_code": 200, "body": response}
        elif fate in _ERRORS:
            status, kind, message = _ERRORS[fate]
            line["response"] = {"status_code": status, "body": error(kind, message)}
        else:
            code, message = _NEVER_RAN[fate]
            line["error"] = {"code": code, "message": message}
        files.setdefault("output" if fate == "succeeded" else "error", []).append(line)
    return {kind: _jsonl(lines) for kind, lines in files.items()}


def _openai_status(batch):
    if batch.ended and batch.failure:
        return "failed"
    if batch.is_cancelled:
        return "cancelled" if batch.ended else "cancelling"
    if batch.ended:
        return "expired" if _fates(batch)["expired"] else "completed"
    if batch.polls == 0:
        return "validating"
    return "finalizing" if batch.polls > 1 and batch.polls_left <= 0 else "in_progress"


def _fates(batch):
    return Counter(fate for fate, _ in (batch.results or {}).values())


def _rfc_3339(unix_time):
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _jsonl(lines):
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()
