"""Each piece of text that a built-in can put into a prompt is covered by a fingerprint."""

import ast
import inspect
import json
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from support.project import LLM_BOOK, STAND_IN
from trader_core import Section
from trader_core.common.json_text import digest
from trader_core.config.registry import Registry
from trader_core.prompt import template
from trader_core.prompt.fingerprints import fingerprint, frame_fingerprint
from trader_core.prompt.strategy_block import section_of
from trader_core.testing import flat_bars
from trader_plugins.sections import permissions
from trader_plugins.sections.limits import LimitsInForce
from trader_plugins.strategies.turtle import Turtle

SECTIONS = [
    kind
    for (role, _), [entry] in Registry.load().entries.items()
    if role == "section" and entry.source.distribution == "trader-core"
    for kind in filter(None, [entry.plugin, entry.plugin.for_portfolio])
]
FRAMES = list(template.frame_stamps().values())
# A portfolio's block leaves out the line of a wait that is off. `limits@1` writes and covers it.
NEVER_WRITTEN = {"limits@1-portfolio": [("_wait_text", " (the "), ("_wait_text", " is off)")]}


def definitions_used_by(function):
    """Return the syntax tree of a function, and of each function or constant that it can reach.

    They are keyed by module and name. Only modules of the function's own package are followed.
    """
    package = function.__module__.rpartition(".")[0]
    found, waiting = {}, [(sys.modules[function.__module__], function.__qualname__)]
    while waiting:
        module, name = key = waiting.pop()
        scope = ast.parse(inspect.getsource(module)).body
        for part in name.split("."):
            node = next((node for node in scope if part in names_bound_by(node)), None)
            scope = getattr(node, "body", [])
        if isinstance(node, ast.ImportFrom):
            if node.module.startswith(f"{package}."):
                waiting.append((sys.modules[node.module], name))
        elif node and key not in found:
            found[key] = node
            waiting += [(module, one.id) for one in ast.walk(node) if isinstance(one, ast.Name)]
    return found


def names_bound_by(node):
    if isinstance(node, ast.ImportFrom):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.Assign):
        return [one.id for one in ast.walk(node.targets[0]) if isinstance(one, ast.Name)]
    return [getattr(node, "name", None)]


def literals_in(node):
    """Yield each string in the code, but for docstrings and the messages of errors."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if not is_docstring and not isinstance(node, ast.Raise):
        for child in ast.iter_child_nodes(node):
            yield from literals_in(child)


@contextmanager
def reworded(module, name, definition, literal):
    """Run the module with one of its strings changed."""
    with mock.patch.object(literal, "value", f"{literal.value}~"):
        code = compile(ast.Module([definition], []), module.__file__, "exec")
    changed = dict(vars(module))
    exec(code, changed)
    if not isinstance(definition, ast.FunctionDef):
        with mock.patch.object(module, name, changed[name]):
            yield
        return
    function = module
    for part in name.split("."):
        function = getattr(function, part)
    original, function.__code__ = function.__code__, changed[definition.name].__code__
    try:
        yield
    finally:
        function.__code__ = original


def unnoticed_changes(function, fingerprints):
    """Change each string that `function` can reach, and return those that no fingerprint shows."""
    before, unnoticed, tried = fingerprints(), [], 0
    for (module, name), definition in definitions_used_by(function).items():
        for literal in literals_in(definition):
            tried += 1
            with reworded(module, name, definition, literal):
                try:
                    is_noticed = fingerprints() != before
                except (LookupError, TypeError, ValueError):
                    is_noticed = True  # It was a key or a format, and nothing renders without it.
            if not is_noticed:
                unnoticed.append((name, literal.value))
    assert tried > 2
    return unnoticed


def writer_of(kind):
    section = kind()
    return type(section.strategy).explain if hasattr(section, "strategy") else kind.render


@pytest.mark.parametrize("kind", SECTIONS, ids=lambda kind: kind.stamp())
def test_a_change_to_any_string_of_a_section_changes_its_fingerprint(kind):
    unnoticed = unnoticed_changes(writer_of(kind), lambda: fingerprint(kind()))
    assert unnoticed == NEVER_WRITTEN.get(kind.stamp(), [])


def test_a_change_to_any_string_of_the_frame_changes_a_fingerprint():
    assert unnoticed_changes(template.frame, lambda: list(map(frame_fingerprint, FRAMES))) == []


@pytest.mark.parametrize("stamp", FRAMES)
def test_the_frames_wording_is_that_of_its_version(stamp):
    recorded = json.loads(Path(__file__).with_name("frame_fingerprints.json").read_text())
    assert frame_fingerprint(stamp) == (stamp, recorded[stamp])


def test_the_escape_of_a_tag_is_part_of_the_frames_wording(monkeypatch):
    before = frame_fingerprint()
    monkeypatch.setattr(template, "_TAG_ESCAPE", "&lt;")
    assert frame_fingerprint() != before


@pytest.mark.parametrize("kind", SECTIONS, ids=lambda kind: kind.stamp())
def test_a_section_has_the_fingerprint_that_was_released(kind):
    module = sys.modules[kind.__module__]
    recorded = json.loads(Path(module.__file__).with_name("fingerprints.json").read_text())
    stamp, current = fingerprint(kind())
    assert recorded[f"section {stamp}"] == current


def test_a_run_notices_that_a_guards_line_was_reworded(project, monkeypatch):
    days = flat_bars(2).dates.tolist()
    project.prices(A=flat_bars(2))
    project.configure(STAND_IN, LLM_BOOK)
    project.run(days[0])
    monkeypatch.setattr(permissions, "_guard_line", lambda change: "A guard objects.")
    assert "section limits@1 has changed" in project.run(days[1], exits=1).stderr
    assert project.json("decisions")[-1]["fault"] == "wording_changed"


def test_a_subclass_of_a_built_in_is_fingerprinted_by_the_usual_samples_alone():
    class Shouting(LimitsInForce):
        def render(self, facts):
            return super().render(facts).upper()

    class Plain(Section):
        name, version, samples = "limits", "1", LimitsInForce.samples

        def render(self, facts):
            return LimitsInForce().render(facts).upper()

    assert fingerprint(Shouting()) == fingerprint(Plain())


def test_a_subclass_of_a_rule_does_not_take_over_its_added_settings():
    class Mine(Turtle):
        def explain(self, readings):
            return f"Stop: {self.config.stop_atr:g}"

    assert fingerprint(section_of(Mine)())[1] == digest(["Stop: 2", "Stop: 2"])
