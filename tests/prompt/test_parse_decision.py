import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.real_data import DATA, needs_data
from trader_core import Decision, parse_decision

BUY = '{"action": "buy", "confidence": 0.8, "reason": "r"}'


@pytest.mark.parametrize(
    "text",
    [
        BUY,
        f"  {BUY}\n",
        f"```json\n{BUY}\n```",
        f"```{BUY}```",
        BUY.replace("buy", "BuY"),
        f"<think>Not {BUY.replace('buy', 'sell')}</think>\n{BUY}",
        f"<think></think>```json\n{BUY}\n```",
        f"The opening tag was in the template.</think>{BUY}",
        f"<THINKING>a</THINKING> [THINK]b[/THINK] {BUY}",
        BUY.replace("}", ', "size_pct": null, "other": 1}'),
    ],
)
def test_well_formed_replies(text):
    assert parse_decision(text) == Decision("buy", "r", 0.8)


def test_a_size_counts_on_a_trade_and_a_hold_has_none():
    sized = BUY.replace("}", ', "size_pct": 40}')
    assert parse_decision(sized).size_pct == 40
    assert parse_decision(sized.replace("buy", "hold").replace("40", "0")) == Decision(
        "hold", "r", 0.8
    )


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "empty_reply"),
        (BUY[:-3], "invalid_json"),
        (f"I would say {BUY}", "invalid_json"),
        (BUY + BUY, "invalid_json"),
        (f"<think>{BUY}</think>", "empty_reply"),
        (f"<think>a</think>So: {BUY}", "invalid_json"),
        (f"<think>a</think><think>{BUY}", "invalid_json"),
        (f"<think>a<think>b</think>{BUY}", "invalid_json"),
        (f"<think>a</thinking>{BUY}", "invalid_json"),
        (f"Well. <think>a</think>{BUY}", "invalid_json"),
        (f"<think>a</think>{BUY}</think>{BUY}", "invalid_json"),
        (f"[{BUY}]", "invalid_json"),
        (f"```json\n{BUY}\n```\n```json\n{BUY}\n```", "invalid_json"),
        ("buy", "invalid_json"),
        ("[" * 50_000, "invalid_json"),
        (BUY.replace("0.8", "9" * 5000), "invalid_json"),
        (BUY.replace("0.8", "NaN"), "invalid_json"),
        (BUY.replace("}", ', "action": "hold"}'), "repeated_key"),
        (BUY.replace('"buy"', '"buy now"'), "invalid_action"),
        (BUY.replace('"buy"', '["buy"]'), "invalid_action"),
        (BUY.replace('"confidence": 0.8, ', ""), "invalid_confidence"),
        *(
            (BUY.replace("0.8", bad), "invalid_confidence")
            for bad in ("true", '"0.9"', "85", "-0.1", "1e999", "9" * 400)
        ),
        (BUY.replace('"r"', "5"), "invalid_reason"),
        *(
            (BUY.replace("}", f', "size_pct": {bad}}}'), "invalid_size")
            for bad in ("0", "0.5", "101", "false", '"50"')
        ),
    ],
    ids=lambda value: value[-40:],
)
def test_malformed_replies(text, fault):
    decision = parse_decision(text)
    assert (decision.action, decision.fault, decision.confidence) == ("hold", fault, None)
    assert decision.reason


@pytest.mark.parametrize(
    "ending", ["max_tokens", "refusal", "tool_use", "schema_enforcement_failed", None]
)
def test_only_a_normal_end_counts(ending):
    assert parse_decision(BUY, ending).fault


@pytest.mark.parametrize(
    ("text", "hint"),
    [(f"<think>{BUY}", "never closed"), (f"Here:\n```json\n{BUY}\n```", "around its code fence")],
)
def test_a_fault_gives_a_hint(text, hint):
    assert hint in parse_decision(text).reason


def test_a_reason_may_quote_the_tags_of_a_thought():
    quoting = BUY.replace('"r"', '"<think></think>"')
    for text in (quoting, f"<think>a</think>{quoting}"):
        assert parse_decision(text) == Decision("buy", "<think></think>", 0.8)


@pytest.mark.parametrize(
    ("given", "outlook"),
    [
        *[("-5", -5), ("0", 0), ("3.0", 3)],
        *((bad, None) for bad in ("6", "2.5", '"3"', "true", "null", "[1]", "1e999", "NaN")),
        ('1, "outlook": 2', None),
    ],
)
def test_an_outlook_is_kept_if_it_is_sound_and_never_faults(given, outlook):
    decision = parse_decision(BUY.replace("}", f', "outlook": {given}}}'))
    assert decision == Decision("buy", "r", 0.8, outlook=outlook)


def test_half_a_character_in_a_reason_can_still_be_stored():
    assert parse_decision(BUY.replace('"r"', r'"\ud83d"')).reason.encode() == b"?"


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.floats(0, 1)
    | st.integers()
    | st.text()
    | st.sampled_from(["buy", "SELL"]),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)
OBJECTS = st.fixed_dictionaries(
    {
        "action": st.just("buy") | VALUES,
        "confidence": st.floats(0, 1) | VALUES,
        "reason": st.text() | VALUES,
    },
    optional={"size_pct": VALUES},
)
EDITED = st.builds(
    lambda at, cut, new: BUY[:at] + new + BUY[at + cut :],
    st.integers(0, 52),
    st.integers(0, 3),
    st.text(max_size=3),
)


@given(st.text() | OBJECTS.map(json.dumps) | EDITED)
def test_no_reply_raises_and_no_malformed_one_trades(text):
    decision = parse_decision(text)
    if decision.fault:
        assert (decision.action, decision.confidence) == ("hold", None)
        return
    said = json.loads(text)
    assert decision.action == said["action"].lower()
    assert type(said["confidence"]) in (int, float)
    assert 0 <= said["confidence"] <= 1
    assert isinstance(said["reason"], str)
    assert decision.size_pct is None or 1 <= decision.size_pct <= 100


@needs_data
def test_what_small_models_really_said():
    replies = [json.loads(line) for line in (DATA / "model-replies.jsonl").read_text().splitlines()]
    sound = [
        reply for reply in replies if not parse_decision(reply["text"], reply["stop_reason"]).fault
    ]
    assert (len(replies), len(sound)) == (54, 10)
    assert all(json.loads(reply["text"]) and reply["stop_reason"] == "end_turn" for reply in sound)
