"""Books, limits, sizing, corporate actions and valuation. Pure: no clock and no I/O."""
