"""Large backtests and sweeps, whose books run in worker processes."""

import os
import subprocess
import sys
from datetime import UTC, datetime
from types import ModuleType

import pytest

from support.project import (
    LLM_BOOK,
    RULE_BOOKS,
    STAND_IN,
    assert_books_equal_their_events,
    without_ids,
)
from trader_core import Decision, InputError, Strategy
from trader_core.research import Project
from trader_core.testing import random_walk

RANGE = "2020-01-01", "2021-12-31"
WHERE = """
import os
from pathlib import Path
from trader_core import Decision, Settings, Strategy, hookimpl
from beside import REASON

class Where(Strategy):
    name, version = "where", "1"

    class Config(Settings):
        trouble: str = ""

    def decide(self, moment):
        if len(moment.book.curve) == 50:
            print("A plugin may print.")
            if self.config.trouble == "dies":
                os._exit(1)
            if self.config.trouble == "leaks":
                raise ValueError(f"key={os.environ['MY_API_KEY']} {os.getpid()}")
            if self.config.trouble == "reads":
                Path(__file__).with_name("trader.toml").read_text()
            return Decision("buy", f"{REASON} {os.getpid()}")
        return Decision("hold", "")

@hookimpl
def trader_strategies():
    return [Where]
"""
PLUGIN = 'plugins = ["where.py"]'
WHERE_BOOK = '[books.where]\nstrategy = "where"\n'


@pytest.fixture
def use_workers(monkeypatch):
    def switch_on():
        monkeypatch.setattr("trader_core.engine.processes.cores", lambda: 2)
        monkeypatch.setattr("trader_core.engine.processes._BARS_WORTH_A_PROCESS", 0)

    return switch_on


@pytest.fixture
def market(project):
    project.prices(**{symbol: random_walk(400, seed=seed) for seed, symbol in enumerate("ABCD")})
    project.write("where.py", WHERE)
    project.write("beside.py", 'REASON = "Process"')
    return project


def process_of(results, book):
    return int(next(results.records("decisions", books=book))["reason"].split()[-1])


def test_books_in_workers_give_the_same_journal(market, use_workers):
    sessions = random_walk(400).dates.tolist()
    members = "".join(f"{s},{sessions[40 * n]},\n" for n, s in enumerate("ABCD"))
    market.write("members.csv", f"ticker,start_date,end_date\n{members}")
    market.configure(
        '[universe]\nmembers = "members.csv"\nsectors = { A = "x", B = "x", C = "y", D = "y" }',
        "[limits]\nmax_positions = 2\nstop_loss_pct = 5\n[guards.sector_cap]",
        f'{RULE_BOOKS}[books.top]\nstrategy = "momentum"\ntop = 2\nlookback = 60',
    )

    def results():
        report = market.json(
            "backtest", "--from", RANGE[0], "--to", RANGE[1], "--skip", sessions[90]
        )
        for record in (*report["standing"]["fills"], *report["standing"]["orders"]):
            del record["decision"]
        assert_books_equal_their_events("backtest.db")
        lists = [market.json(kind, "--journal", "backtest.db") for kind in ("decisions", "trades")]
        return report, *map(without_ids, lists), [d["id"] for d in lists[0]]

    *together, ids = results()
    use_workers()
    *apart, other_ids = results()
    assert together == apart
    assert ids != other_ids
    assert sorted(ids) == sorted(other_ids)


def test_a_plugin_file_runs_in_a_worker_and_is_watched_there(market, use_workers):
    use_workers()
    market.configure(PLUGIN, RULE_BOOKS, f'{WHERE_BOOK}trouble = "reads"')
    results = Project.load().backtest(*RANGE, books=["rsi", "where"])
    assert process_of(results, "where") != os.getpid()
    assert [book["unchecked"] for book in results.report()["books"]] == [False, True]


def test_a_worker_redacts_keys(market, use_workers):
    use_workers()
    market.write(".env", "MY_API_KEY=made-up-key-123456")
    market.configure(PLUGIN, RULE_BOOKS, f'{WHERE_BOOK}trouble = "leaks"')
    results = Project.load().backtest(*RANGE, books=["rsi", "where"], warn=False)
    reason = next(results.records("decisions", books="where"))["reason"]
    assert "key=[redacted]" in reason
    assert f" {os.getpid()} " not in reason


def test_after_an_edit_of_installed_code_the_books_run_here(market, use_workers, monkeypatch):
    use_workers()
    monkeypatch.setattr("trader_core.config.registry.LOADED_AT", -1)
    market.configure(PLUGIN, RULE_BOOKS, WHERE_BOOK)
    results = Project.load().backtest(*RANGE, books=["rsi", "where"])
    assert process_of(results, "where") == os.getpid()


def test_a_class_from_a_notebook_runs_here_though_it_has_a_built_ins_name(market, use_workers):
    class Mine(Strategy):
        name, version = "turtle", "1"

        def decide(self, moment):
            return Decision("buy", f"Process {os.getpid()}")

    use_workers()
    market.configure(PLUGIN, RULE_BOOKS, WHERE_BOOK)
    results = Project.load(plugins=[Mine]).backtest(*RANGE, books=["rsi", "turtle", "where"])
    assert process_of(results, "turtle") == os.getpid() != process_of(results, "where")
    assert [book["name"] for book in results.report()["books"]] == ["rsi", "turtle", "where"]


def test_a_book_runs_here_if_the_script_could_have_changed_a_module_of_its_plugin(
    market, use_workers, monkeypatch
):
    use_workers()
    market.configure(PLUGIN, RULE_BOOKS, WHERE_BOOK)
    market.write("knobs.py", 'REASON = "Process"')
    code = WHERE.replace("beside", "knobs").replace(
        '== "dies"', '== "dies" and REASON != "Changed"'
    )
    market.write("where.py", code)
    monkeypatch.setitem(sys.modules, "knobs", ModuleType("knobs"))
    sys.modules["knobs"].REASON = "Changed"
    results = Project.load().backtest(*RANGE, books=["rsi", "where"])
    assert next(results.records("decisions", books="where"))["reason"] == f"Changed {os.getpid()}"
    # A worker would lack the change, and die of this setting.
    assert not Project.load().sweep(*RANGE, book="where", grid={"trouble": ["", "dies"]}).problems


def test_the_user_can_limit_the_cores_and_see_what_workers_do(market, monkeypatch):
    monkeypatch.setattr("trader_core.engine.processes._BARS_WORTH_A_PROCESS", 0)
    market.configure(RULE_BOOKS)
    backtest = "backtest", "--from", RANGE[0], "--to", RANGE[1], "-v"
    monkeypatch.setenv("TRADER_CORES", "2")
    assert "A worker takes turtle" in market(*backtest).stderr
    monkeypatch.setenv("TRADER_CORES", "1")
    assert "worker" not in market(*backtest).stderr
    monkeypatch.setenv("TRADER_CORES", "all")
    assert "TRADER_CORES must be a whole number" in market(*backtest, exits=2).stderr


def test_a_worker_never_runs_the_users_script(market):
    market.configure(PLUGIN, RULE_BOOKS, WHERE_BOOK)
    script = market.write(
        "script.py",
        f"""
        import os
        from trader_core.engine import processes
        from trader_core.research import Project

        processes._BARS_WORTH_A_PROCESS, processes.cores = 0, lambda: 2
        with open("runs.txt", "a") as file:
            file.write("once")
        results = Project.load().backtest(*{RANGE}, books=["rsi", "where"])
        print(str(os.getpid()) in next(results.records("decisions", books="where"))["reason"])
        """,
    )
    printed = subprocess.check_output([sys.executable, script], text=True)
    assert (printed.split()[-1], (market.folder / "runs.txt").read_text()) == ("False", "once")


def test_if_no_worker_can_start_the_books_run_here(market, use_workers, monkeypatch):
    use_workers()
    monkeypatch.setattr("trader_core.engine.processes._PROGRAM", "raise SystemExit")
    market.configure(PLUGIN, RULE_BOOKS, WHERE_BOOK)
    results = Project.load().backtest(*RANGE, books=["rsi", "where"])
    assert process_of(results, "where") == os.getpid()


def test_workers_change_nothing_in_a_sweep(market, use_workers):
    market.configure(
        RULE_BOOKS, '[books.top]\nstrategy = "top_ranked"\noutlooks = ["rsi"]\ntop = 2'
    )
    grids = {"rsi": {"period": range(3, 9), "account.cash": [1e4, 1e5]}, "top": {"top": [1, 2]}}

    def reports():
        return [Project.load().sweep(*RANGE, book=b, grid=g).report() for b, g in grids.items()]

    alone = reports()
    use_workers()
    assert reports() == alone


def test_a_worker_that_dies_ends_the_sweep(market, use_workers):
    use_workers()
    market.configure(PLUGIN, WHERE_BOOK)
    with pytest.raises(InputError, match="died"):
        Project.load().sweep(*RANGE, grid={"trouble": ["", "dies"]})


def test_workers_verify_as_one_process_does(market, monkeypatch):
    market.configure(PLUGIN, STAND_IN, f'{LLM_BOOK}extra_sections = ["where"]')
    market("backtest", "--from", "2021-05-03", "--to", "2021-05-14", "--all")
    market.tamper("UPDATE calls SET reply = 'x' WHERE id IN (4, 7)", journal="backtest.db")
    alone = market.json("verify", "--journal", "backtest.db", exits=1)
    verify_in_workers(monkeypatch)
    monkeypatch.setattr("trader_core.replay.verify.Verifier", None)  # Only workers have it now.
    assert market.json("verify", "--journal", "backtest.db", exits=1) == alone
    assert (alone["rebuilt"], alone["mismatched"]) == (38, 2)


def verify_in_workers(monkeypatch):
    monkeypatch.setattr("trader_core.replay.verify.cores", lambda: 2)
    monkeypatch.setattr("trader_core.replay.verify._CALLS_WORTH_WORKERS", 1)


def ask_about_where(market):
    market.configure(PLUGIN, STAND_IN, f'{LLM_BOOK}extra_sections = ["where"]')
    market("backtest", "--from", "2021-05-03", "--to", "2021-05-04", "--all")


@pytest.mark.parametrize("explain", ["return 'Other words.'", "raise SystemExit"])
def test_verify_finds_new_wording_in_a_plugin_that_no_worker_can_load(market, monkeypatch, explain):
    ask_about_where(market)
    only_here = f"assert os.getpid() == {os.getpid()}\n"
    edit = f"    def explain(self, readings): {explain}\n\n    def decide"
    market.write("where.py", WHERE.replace("    def decide", edit) + only_here)
    verify_in_workers(monkeypatch)
    assert market.json("verify", "--journal", "backtest.db", exits=1)["mismatched"] == 8


def test_workers_verify_no_backtest_that_has_replaced_the_one_that_was_opened(
    market, monkeypatch, clock
):
    ask_about_where(market)
    verify_in_workers(monkeypatch)

    def repeat_and_count(journal, calls):
        clock.now = datetime(2030, 1, 1, tzinfo=UTC)
        Project.load().backtest("2021-05-03", "2021-05-04", books=books, journal="other.db")
        (market.folder / "other.db").replace("backtest.db")
        return 2

    books = Project.load().books
    monkeypatch.setattr("trader_core.replay.verify._workers_for", repeat_and_count)
    assert "replaced meanwhile" in market("verify", "--journal", "backtest.db", exits=2).stderr


def test_what_python_and_plugins_print_in_a_worker_does_no_harm(
    market, use_workers, monkeypatch, capfd
):
    use_workers()
    market.write("sitecustomize.py", 'print("Tracing is on", end="", flush=True)')
    monkeypatch.setenv("PYTHONPATH", str(market.folder))
    market.configure(PLUGIN, RULE_BOOKS, WHERE_BOOK)
    results = Project.load().backtest(*RANGE, books=["rsi", "where"])
    assert process_of(results, "where") != os.getpid()
    assert capfd.readouterr().err.count("A plugin may print.") >= 4


def test_a_program_that_embeds_python_is_not_started_as_a_worker(market, use_workers, monkeypatch):
    use_workers()
    monkeypatch.setattr("sys.executable", str(market.folder / "spreadsheet"))
    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: pytest.fail("It was started."))
    market.configure(PLUGIN, RULE_BOOKS, WHERE_BOOK)
    results = Project.load().backtest(*RANGE, books=["rsi", "where"])
    assert process_of(results, "where") == os.getpid()


def test_a_backtest_of_rules_imports_no_pandas(market):
    market.configure(RULE_BOOKS)
    market("backtest", "--from", RANGE[0], "--to", RANGE[1])
    program = f"""if True:
        import sys
        from trader_core.research import Project
        Project.load().backtest(*{RANGE})
        print("pandas" in sys.modules)

        import pandas, talib.abstract
        frame = pandas.DataFrame({{"close": [1.0, 2, 3]}})
        print(talib.SMA(frame.close, 2).iloc[-1], talib.abstract.SMA(frame, 3).iloc[-1])
    """
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.split() == ["False", "2.5", "2.0"]
