"""Every prompt can be rebuilt, and neither tampering nor a silent change of wording goes unseen."""

import hashlib
import json
import zlib

import pytest

from support.project import FILES, LLM_BOOK, RULE_BOOKS, STAND_IN
from trader_core.testing import flat_bars

DAYS = [str(day) for day in flat_bars(5).dates]
SECTION = """
from pathlib import Path
from trader_core import Section, fmt, hookimpl

class Target(Section):
    name, version, samples = "target", "1", ({"target": 1},)

    def gather(self, context):
        return {"target": float(Path("target.txt").read_text())}

    def render(self, facts):
        return f"Target: {fmt.price(facts['target'])}"

@hookimpl
def trader_sections():
    return [Target]
"""


@pytest.fixture
def recorded(project):
    project.prices(A=flat_bars(5))
    project.write("target.py", SECTION)
    project.write("target.txt", "100")
    plain = LLM_BOOK.replace("books.llm", "books.plain")
    project.configure(
        'plugins = ["target.py"]',
        STAND_IN,
        LLM_BOOK + 'extra_sections = ["target"]',
        plain,
        RULE_BOOKS,
    )
    project.run(DAYS[0], DAYS[1])
    return project


def counts(project, exits=0):
    report = project.json("verify", exits=exits)
    return report["rebuilt"], report["stored_only"], report["mismatched"]


def test_an_old_prompt_rebuilds_from_its_own_facts_with_no_fetch(recorded):
    recorded.write("target.txt", "200")
    (recorded.folder / "prices/A.csv").unlink()
    assert counts(recorded) == (4, 0, 0)
    story = recorded.json("why", 1)
    assert "Target: 100.00" in story["user"]
    assert (
        story["prompt_hash"]
        == hashlib.sha256(f"{story['system']}\0{story['user']}".encode()).hexdigest()
    )


def test_prompt_shows_what_the_run_then_sends_and_records_nothing(recorded):
    before = recorded.journal.read_bytes()
    preview = recorded.json("prompt", "a", "--as-of", DAYS[3])
    assert recorded.journal.read_bytes() == before
    recorded.run(DAYS[3])
    story = recorded.json("why", recorded.json("decisions", "--book", "llm")[-1]["id"])
    assert preview == {key: story[key] for key in ("system", "user", "prompt_hash", "template_id")}


def test_the_prompt_of_a_day_that_the_live_book_has_passed_is_that_of_a_new_book(project, model):
    project.prices(A=flat_bars(4))
    days = flat_bars(4).dates
    project.configure('live = "llm"', model.table(), LLM_BOOK)
    project.run(days[1], days[2])
    shown = project("prompt", "A", "--as-of", days[1])
    assert "shown as a new book" in shown.stderr
    assert project.json("prompt", "A", "--as-of", days[1])["user"] == model.prompts[0]


def test_the_sample_prompt_needs_no_config(project):
    assert "made-up" in project.json("prompt", "--sample")["user"]


@pytest.mark.parametrize("reseal", [False, True])
@pytest.mark.parametrize(
    ("old", "new"), [(b"Target: 100.00", b"Target: 900.00"), (b'"target":100.0', b'"target":900.0')]
)
def test_tampered_text_or_inputs_are_reported(recorded, old, new, reseal):
    forge(recorded, old, new, reseal)
    assert counts(recorded, exits=1) == (3, 0, 1)
    assert "Decision 1 (llm, A" in recorded("verify", exits=1).stdout


def forge(recorded, old, new, reseal):
    [(key, digest, body, sample)] = recorded.tamper(
        "SELECT t.id, t.digest, t.body, s.body FROM texts t JOIN texts s ON s.id = t.sample"
        " WHERE t.id = (SELECT user_and_inputs FROM calls WHERE id = 1)"
    )
    preset = json.loads(zlib.decompress(sample)).encode()
    forged = zlib.decompressobj(zdict=preset).decompress(body).replace(old, new)
    assert new in forged
    digest = hashlib.sha256(forged).digest() if reseal else digest
    recorded.tamper(
        "UPDATE texts SET digest = ?, body = ? WHERE id = ?", digest, zlib.compress(forged), key
    )


def test_a_replay_names_the_section_that_has_a_new_version(recorded):
    newer = SECTION.replace('"1"', '"2"')
    recorded.write("target.py", newer.replace("Target: ", "Goal: "))
    assert "target@1 -> target@2" in recorded("replay").stdout
    recorded.write("target.py", newer.replace("Target: ", "{facts['new'].upper()}"))
    assert "target@2 cannot render" in recorded("replay", "--book", "llm", exits=2).stderr


def test_new_wording_without_a_new_version_faults_that_book_alone(recorded):
    recorded.write("target.py", SECTION.replace("Target: ", "Goal: "))
    assert "section target@1" in recorded.run(DAYS[2], exits=1).stderr
    faults = {d["book"]: d["fault"] for d in recorded.json("decisions", "--from", DAYS[2])}
    assert faults == {
        "llm": "wording_changed",
        "plain": None,
        "rsi": None,
        "bollinger": None,
        "turtle": None,
    }
    assert counts(recorded, exits=1) == (3, 0, 2)

    recorded.write("target.py", SECTION.replace("Target: ", "Goal: ").replace('"1"', '"2"'))
    recorded.run(DAYS[2])
    assert counts(recorded) == (6, 0, 0)
    assert recorded.json("verify")["rebuilt_in_part"] == 2


def test_a_new_version_of_one_section_leaves_the_other_blocks_checked(recorded):
    recorded.write("target.py", SECTION.replace('"1"', '"2"'))
    forge(recorded, b'"last":"100', b'"last":"900', reseal=True)
    assert counts(recorded, exits=1) == (3, 0, 1)


def test_why_and_verify_outlive_a_plugin(recorded):
    (recorded.folder / "target.py").unlink()
    assert counts(recorded) == (2, 2, 0)
    assert "Target: 100.00" in recorded("why", 1).stdout


def test_the_template_id_covers_settings_and_feeds_but_not_the_model_or_other_books(project):
    def template_id(*parts, data=FILES):
        project.configure(STAND_IN, LLM_BOOK, *parts, data)
        return project.json("prompt", "--sample")["template_id"]

    base = template_id()
    assert template_id(RULE_BOOKS) == base
    others = [
        template_id("[sections.news]\nmax_age_hours = 24"),
        template_id(data=FILES.replace("[data]", '[data]\nnews = ["files"]')),
        template_id(data=FILES.replace("[data]", '[data]\nnews = ["files", "yahoo"]')),
        template_id('guidance = "Be careful."'),
    ]
    assert len({base, *others}) == 5
