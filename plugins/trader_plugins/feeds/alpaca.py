"""Bars, news and screens from Alpaca."""
