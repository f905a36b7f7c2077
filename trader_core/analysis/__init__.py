"""Computes metrics, skill scores and verdicts from the journal, with no wording or layout."""
