"""Loaded by pytest through an entry point."""

from pathlib import Path

import pytest

from trader_core.testing.scratch import Scratch


@pytest.fixture
def trader(tmp_path: Path) -> Scratch:
    """Give a test the real engine, on made-up data in a scratch folder."""
    return Scratch(tmp_path)
