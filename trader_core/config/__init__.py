"""The config file, its plugins, and the parts that are built from them."""
