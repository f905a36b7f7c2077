"""Loads and checks bars and feeds, and freezes them into one snapshot of the market."""
