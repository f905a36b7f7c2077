"""What the Alpaca feed and the Alpaca broker share."""
