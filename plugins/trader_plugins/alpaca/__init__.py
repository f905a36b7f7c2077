"""The Alpaca feed and broker, and the client that they share."""
