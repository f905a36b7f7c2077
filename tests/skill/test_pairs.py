"""The sentence on a pair of books, in a comparison and in a replay."""

import re

import pytest

from support.forecasts import forecast
from support.made_up_skill import (
    BARS,
    DAYS,
    TRUTH,
    guessing,
    honest,
    is_blind,
    noise,
    remembering,
    reply_of,
    skill_of,
)

BOTH = ["prices", "technicals"]
FIGURES = ("score", "low", "high", "days", "verdict")


def with_technicals(edge, without=0):
    def mind(user, row):
        known = edge if "</technicals>" in user else without
        return noise(row, "</technicals>" in user) + (0 if is_blind(user) else known * TRUTH[row])

    return mind


@pytest.mark.parametrize("live", ["reader", "lean"])
@pytest.mark.parametrize(
    ("mind", "finding"),
    [
        (with_technicals(1), r"Technicals helps\. Without it the score is 0\.\d+ lower \(0"),
        (with_technicals(0, 1), r"Technicals hurts\. Without it the score is 0\.\d+ higher \(0"),
        (
            with_technicals(2, 2),
            r"Leaving out technicals is as good to within a \w+ of the score, and saves \$",
        ),
        (
            guessing,
            r"Too early to say whether technicals helps\..* would show by [A-Z]\w+ 20\d\d, in a",
        ),
    ],
)
def test_a_section_is_named_whichever_book_has_it(lab, mind, finding, live):
    lab.minds["big"] = mind
    lab.books["reader"]["sections"] = BOTH
    lab.books["lean"] = {"like": "reader", "without_sections": ["technicals"]}
    lab.backtest(last=49)
    [pair] = lab.results.report(against=live, detail=False)["skill_pairs"]
    assert re.match(finding, pair["answer"])
    assert pair["difference"] == ("without" if live == "reader" else "with") + " technicals"
    assert f"${abs(float(pair['extra_yearly_cost'])):.2f} a year" in pair["answer"]


def a_little(salt):
    return lambda user, row: noise(row, salt) + (0 if is_blind(user) else 0.3 * TRUTH[row])


@pytest.mark.parametrize(
    ("big", "cheap", "finding"),
    [
        (honest, guessing, "The cheap model is worse than the big model: its score is"),
        (guessing, honest, "The cheap model is better than the big model: its score is"),
        (honest, honest, "The cheap model is exactly as good, and saves $"),
        (a_little(1), a_little(2), "That range is no answer"),
    ],
)
def test_a_cheaper_model_is_named(lab, big, cheap, finding):
    lab.minds = {"big": big, "cheap": cheap}
    lab.books["other"] = {"like": "reader", "model": "cheap"}
    report = lab.backtest(last=49)
    [pair] = report["skill_pairs"]
    assert finding in pair["answer"]
    assert "as good to within" not in pair["answer"]
    assert pair["difference"] == "model big -> cheap"
    assert sum("A good score is 0.05" in note for note in report["skill_notes"]) == 1


@pytest.fixture
def replayed(project, model):
    """A backtest of a forecast, whose models answer by `minds`, and a function that replays it."""
    project.prices(**BARS)
    minds = {"m": with_technicals(2), "new": remembering(999)}
    model.script = lambda user: reply_of(minds[model.received("POST")[-1].json["model"]], user)
    keys = "knowledge_cutoff = 2000-01-01\ninput_price = 1\noutput_price = 1\nconcurrency = 1"
    tables = "".join(model.table(name, model=name, extra=keys) for name in minds)
    book = forecast(model="m", sections=BOTH, extra="symbols_per_call = 24\n")

    def backtest(more="", *options):
        project.configure(book + more, tables)
        span = "--from", DAYS[0], "--to", DAYS[49]
        return project.json("backtest", *span, "--all", "--yes", *options)

    def replay(*options):
        return project.json("replay", "--journal", "backtest.db", "--yes", "--no-floor", *options)

    backtest()
    return backtest, replay


def test_a_replay_without_a_section_scores_as_a_second_book_does_and_is_a_look(project, replayed):
    backtest, replay = replayed
    [pair] = replay("--without", "technicals")["skill_pairs"]
    assert pair["answer"].startswith("Technicals helps.")
    assert (pair["tests"], pair["difference"]) == (3 * 2, "without technicals")
    again = replay("--without", "technicals")
    assert (again["skill_pairs"], again["new_calls"]) == ([pair], 0)
    assert [(one["command"], one["changed"]) for one in project.json("tries")] == [
        ("backtest", None),
        ("replay", "without technicals"),
    ]
    shown = project("compare", "--journal", "backtest.db", "--detail").stdout
    assert "Technicals helps." in " ".join(shown.split())

    lean = '[books.lean]\nlike = "reader"\nwithout_sections = ["technicals"]\n'
    [of_books] = backtest(lean, "--journal", "other.db")["skill_pairs"]
    assert [of_books[key] for key in FIGURES] == [pair[key] for key in FIGURES]
    assert of_books["extra_yearly_cost"] == pair["extra_yearly_cost"]
    assert skill_of(backtest('guidance = "Be bold."\n', "--journal", "other.db"))["tests"] == 4


def test_a_replay_with_another_model_tests_its_memory(replayed):
    _, replay = replayed
    report = replay("--model", "new")
    [pair] = report["skill_pairs"]
    assert (pair["days"], pair["remembered_to"]) == (0, str(DAYS[49]))
    assert pair["answer"].startswith("No answer")
    assert report["new_calls"] == 50 + 50
    [remembering] = [note for note in report["skill_notes"] if "remembered up to" in note]
    assert remembering.startswith("reader with model new: ")


def test_a_replay_with_other_instructions_is_scored_but_a_sample_is_not(project, replayed, model):
    backtest, replay = replayed
    backtest('guidance = "Favour S03."\n', "--journal", "other.db")
    [pair] = replay()["skill_pairs"]
    assert pair["difference"] == "guidance off -> Favour S03."
    assert (pair["verdict"], pair["score"]) == ("undecided", 0)
    sampled = replay("--without", "prices", "--sample", "100")
    assert (sampled["skill_pairs"], len(project.json("tries"))) == ([], 2)
    assert "takes whole days" in sampled["skill_notes"][0]
