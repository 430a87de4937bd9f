"""One file for each coding agent. `cli/agents.py` lists them, with the rules that they all keep to."""
