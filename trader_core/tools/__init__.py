"""The commands around trading: demo, init, doctor, halt, settle, and those for plugin authors."""
