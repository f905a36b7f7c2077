"""The built wheel in a fresh environment, outside the checkout. It needs a package index."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.project import FILES, STAND_IN
from trader_core.testing import random_walk

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.installs


class Environment:
    def __init__(self, folder):
        self.folder = folder
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)

    def __call__(self, program, *arguments, cwd=None):
        variables = {
            k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "PYTEST_"))
        }
        done = subprocess.run(
            [self.folder / "bin" / program, *arguments],
            cwd=cwd or Path.cwd(), env=variables, capture_output=True, text=True, check=False,
        )  # fmt: skip
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    environment = Environment(folder / "venv")
    environment("pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    environment("pip", "install", *folder.glob("*.whl"), "hatchling", "mypy", "pytest")
    return environment


def test_the_demo_runs_from_the_wheel_without_the_extras(fresh, project):
    assert "Verdicts" in fresh("trader", "demo")
    fresh("trader", "compare", "--html", "report.html", cwd="trader-demo")
    fresh("trader", "init")
    fresh("trader", "check")
    assert "sp500.csv" in fresh("trader", "init", "--forecast", "--config", "index/trader.toml")


@pytest.mark.parametrize("kind", ["strategy", "agent", "section", "guard", "feed"])
def test_a_new_plugin_installs_passes_everything_and_is_used_in_a_run(fresh, project, kind):
    name = f"my_{kind}"
    lines = fresh("trader", "new-plugin", f"my-{kind}", "--kind", kind).split("trader.toml:")[1]
    fresh("pip", "install", "--no-build-isolation", f"./my-{kind}")
    fresh("pytest", cwd=f"my-{kind}")
    fresh("mypy", "--strict", "src", "tests", cwd=f"my-{kind}")
    project.prices(ACME=random_walk(300))
    others = {
        "agent": STAND_IN.replace(".m]", ".sonnet]"),
        "section": STAND_IN.replace(".m]", ".sonnet]"),
        "guard": '[books.rsi]\nstrategy = "rsi_revert"',
        "feed": '[books.rsi]\nstrategy = "rsi_revert"',
    }
    project.configure(lines, others.get(kind, ""), "" if kind == "feed" else FILES)
    [checked] = json.loads(fresh("trader", "check", name, "--json"))
    assert (checked["passed"], checked["distribution"]) == (True, f"trader-my-{kind}")
    fresh("trader", "run", "--as-of", "2021-03-01")

    fresh("pip", "uninstall", "--yes", f"trader-my-{kind}")
    story = json.loads(fresh("trader", "why", "1", "--json"))
    shown = {"strategy": "change", "agent": "prices", "section": name}.get(kind, "rsi")
    assert shown in json.dumps(story["inputs"])
    verified = json.loads(fresh("trader", "verify", "--json"))
    assert verified["stored_only"] == (kind in ("section", "agent"))


@pytest.mark.parametrize(
    ("example", "name"),
    [
        ("sma-cross", "sma_cross"),
        ("volatility", "volatility"),
        ("langgraph-agent", "langgraph_agent"),
    ],
)
def test_an_example_installs_and_passes_everything(fresh, project, example, name):
    shutil.copytree(ROOT / "examples" / example, example)
    fresh("pip", "install", "--no-build-isolation", f"./{example}")
    fresh("pytest", cwd=example)
    fresh("mypy", cwd=example)
    assert "ships no" not in fresh("trader", "check", name)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_the_demo_runs_from_a_git_url(fresh, project):
    fresh("pip", "install", "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}")
    assert "Verdicts" in fresh("trader", "demo")
