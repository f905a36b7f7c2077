"""Deciders turn a strategy's advice into checked decisions."""
