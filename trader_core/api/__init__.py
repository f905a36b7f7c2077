"""Everything a plugin can see. Import these names from `trader_core`."""
