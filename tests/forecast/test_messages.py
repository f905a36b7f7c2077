"""What doctor, a backtest's estimate, a run and the report tell the user of a forecast."""

import re
from datetime import UTC, datetime

import pytest

from support.forecasts import DAYS, by_chance, forecast, top_ranked, walks
from support.project import STAND_IN

READER = forecast(model="m")
TWIN = '[books.twin]\nlike = "reader"\nguidance = "Be bold."\n'


def said(result):
    return " ".join(result.output.split())


def checks(project, exits=0):
    return {one["check"]: one for one in project.json("doctor", exits=exits)["checks"]}


@pytest.mark.parametrize(
    ("top", "extra", "words"),
    [
        (3, "", "keep_within is 6 (twice `top`) and there are 6 symbols"),
        (2, "keep_within = 7", "keep_within is 7 and there are 6 symbols"),
        (2, 'universe = { symbols = ["S00", "S01"] }', "top = 2 holds all 2 symbols"),
        (3, "keep_within = 5", None),
    ],
)
def test_ranks_that_can_sell_nothing_are_warned_of(project, top, extra, words):
    project.prices(**walks(6, days=3))
    project.configure(STAND_IN, READER, top_ranked(top=top, extra=extra))
    check = checks(project)["book top"]
    assert check["status"] == ("warning" if words else "ok")
    backtest = project("backtest", "--from", DAYS[0], "--to", DAYS[1], "--all")
    for text in (said(backtest), said(project.run(DAYS[0]))):
        assert (f"top: {check['detail']}" in text) == bool(words)
    assert (words or "top_ranked@1") in check["detail"]


def test_consent_has_doctors_figures_whatever_is_stored_or_batched(project, model, clock):
    model.script = by_chance
    project.prices(**walks(16, days=30))
    clock.now = datetime.combine(DAYS[29], datetime.max.time(), UTC)
    cutoff = f"knowledge_cutoff = {DAYS[4]}"
    project.configure(model.table(extra=cutoff), READER, TWIN, top_ranked())
    span = "--from", DAYS[0], "--to", DAYS[29]
    project("backtest", *span, "--book", "reader", "--yes")
    project.configure(model.table(extra=f"{cutoff}\nbatch = true"), READER, TWIN, top_ranked())
    found = checks(project)
    consent = said(project("backtest", *span, "--all", exits=2))
    assert "Estimate for reader" not in consent
    assert "The range has 25 sessions after" in consent
    assert re.search("The backtest can show.*", found["backtest"]["detail"])[0] in consent
    assert re.search("The models cost about.*", found["skill"]["detail"])[0] in consent
    assert found["backtest"]["status"] == "warning"


def test_a_part_of_a_cent_is_not_shown_as_nothing(project, model):
    project.prices(**walks(16, days=25))
    prices = "input_price = 1e-5\noutput_price = 1e-5\nknowledge_cutoff = 1990-01-01"
    project.configure(model.table(extra=prices), READER)
    consent = project("backtest", "--from", DAYS[0], "--to", DAYS[1], "--all", exits=2)
    for text in (said(consent), said(project("doctor"))):
        assert "under $0.01" in text
        assert "$0.00" not in text


def test_an_edit_of_the_instructions_is_told_by_the_run_and_the_report(project):
    project.prices(**walks(6, days=4))
    book = forecast(model="m", extra='instructions = "task.md"')
    project.configure('live = "top"', STAND_IN, book, top_ranked())
    notes = []
    for day, task in zip(DAYS, ["Be wary.", "Be bold.", "Be bold."], strict=False):
        project.write("task.md", task)
        notes.append(str(project.json("run", "--as-of", day)["notes"]))
    assert ["segment" in note for note in notes] == [False, True, False]
    assert "new segment for reader, top," in notes[1]
    report = said(project("compare", "--detail"))
    assert f"top changed on {DAYS[1]} (the instructions of its source reader were edited)" in report
    assert f"reader changed on {DAYS[1]} (its instructions were edited)" in report
    assert "Try --book reader" in said(project("prompt", "--book", "top", exits=2))


def test_a_strategy_is_not_listed_among_the_sections(project):
    project.prices(**walks(3, days=2))
    project.write(
        "mine.py",
        """
        from trader_core import hookimpl
        from trader_plugins.strategies.forecast import Forecast

        class Dips(Forecast):
            name, version = "dips", "1"

        @hookimpl
        def trader_strategies():
            return [Dips]
        """,
    )
    reader = forecast(model="m", sections='["prices", "technicals"]')
    dips = forecast("dips", "m").replace('"forecast"', '"dips"')
    project.configure('plugins = ["mine.py"]', STAND_IN, reader, dips)
    project.run(DAYS[0])
    note = "dips differs from reader: strategy forecast@1 -> dips@1; without technicals."
    assert note in project.json("compare")["notes"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('instructions = "Pick the best"', "names a file.*`guidance` takes text"),
        (f'instructions = "{"Pick the best " * 30}"', "names a file.*`guidance` takes text"),
        ("batch = true", r"reader.batch: this key belongs in the model's table, \[models.m\]"),
        ('effort = "low"', r"reader.effort: this key belongs in .*\[models.m\]"),
        ('[universe]\nmembers = "sp50.csv"', r"toml:\d+: universe.members: .*mean 'sp500.csv'"),
        ('[universe]\nsectors = "sp50.csv"', r"toml:\d+: universe.sectors: .*mean 'sp500.csv'"),
    ],
    ids=["text", "long text", "batch", "effort", "members", "sectors"],
)
def test_a_slip_in_the_config_is_told_how_to_mend(project, model, line, words):
    project.prices(**walks(2, days=2))
    project.write("sp500.csv", "")
    project.configure(model.table(), forecast(model="m", extra=line))
    assert re.search(words, said(project("run", "--as-of", DAYS[0], exits=(1, 2))))


def test_doctor_suggests_the_listed_model_for_a_near_miss(project, model):
    project.prices(**walks(2, days=2))
    project.configure(model.table(model="claude-haiku-5.5"), READER)
    check = checks(project, exits=(0, 1))["model m"]
    assert check["status"] != "ok"
    assert check["detail"].endswith("Did you mean 'claude-haiku-5-5'?")
