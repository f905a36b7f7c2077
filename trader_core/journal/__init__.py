"""The record of everything, in one SQLite file. No other package holds SQL.

`file` opens a journal, and each attribute of a `Journal` has the queries on one subject.
"""
