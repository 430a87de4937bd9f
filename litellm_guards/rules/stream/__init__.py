"""The second step of a turn: one generation as it streams, with its thought, its calls and its cuts."""
