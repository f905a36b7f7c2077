"""Helpers and loopback servers for the tests."""
