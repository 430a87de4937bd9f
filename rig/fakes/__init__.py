"""Stand-in servers, for what a real one can't do on cue or can't be installed to do."""
