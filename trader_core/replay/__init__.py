"""Putting recorded prompts to the test: rebuilding them, and asking them again."""
