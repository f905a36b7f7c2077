"""The built-in plugins. They use the public API alone, and load like anyone else's."""
