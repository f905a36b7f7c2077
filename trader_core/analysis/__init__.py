"""Numbers from the journal, with no wording or layout."""
