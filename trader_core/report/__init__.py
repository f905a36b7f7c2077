"""Turns the journal and its analysis into records, sentences, tables and pages."""
