"""Keeps the live book and a real broker's account in step."""
