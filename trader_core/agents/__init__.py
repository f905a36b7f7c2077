"""Runs agents: strategies that make several model calls, or use tools, for one decision."""
