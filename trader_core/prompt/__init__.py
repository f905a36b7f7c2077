"""Turns facts into a stamped prompt, and a reply into a decision."""
