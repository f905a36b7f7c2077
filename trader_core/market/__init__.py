"""From feeds to one frozen snapshot of the market."""
