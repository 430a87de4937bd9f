"""A request's tools, and the calls that a model wrote as text: how they are found, read and validated."""
