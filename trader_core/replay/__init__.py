"""Rebuilds recorded prompts, and asks them again."""
