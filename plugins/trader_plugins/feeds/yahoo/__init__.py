"""Bars, news, analyst ratings, earnings dates and screens from Yahoo Finance."""
