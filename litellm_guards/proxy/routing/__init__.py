"""Which deployment a request should go to: one that is up, has room for it, and has its prompt cached."""
