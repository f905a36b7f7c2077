"""Answers drawn from the journal alone."""
