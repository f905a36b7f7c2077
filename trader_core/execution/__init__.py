"""Executors carry out a book's orders, at the simulator or at a real broker."""
