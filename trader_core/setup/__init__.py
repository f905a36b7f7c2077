"""From a config file and the installed plugins to the objects that a command needs."""
