"""Books, limits and the simulator. Pure: no clock and no I/O."""
