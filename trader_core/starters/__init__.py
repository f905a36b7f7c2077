"""What gets a user going: the demo, the first config, a new plugin, and the doctor."""
