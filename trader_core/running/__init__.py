"""The daily cycle: it feeds the pure step, and records what comes of it."""
