"""Words and lays out what the journal and the analysis say."""
