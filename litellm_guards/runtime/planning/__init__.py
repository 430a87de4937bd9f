"""Prepares a generation by the rules in `rules/request/`, and asks the server what they need to know."""
