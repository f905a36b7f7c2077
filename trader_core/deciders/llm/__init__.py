"""The decider that asks a model, with its prompts, calls and budget."""
