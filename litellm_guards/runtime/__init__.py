"""Runs the rules: all the I/O of a turn between LiteLLM and the server, and what is remembered from turn to turn."""
