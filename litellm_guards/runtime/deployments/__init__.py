"""What a worker remembers of each deployment between requests."""
