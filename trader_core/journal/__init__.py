"""The record of everything: one SQLite file."""
