from litellm_guards.planning.measure import truncated

__all__ = ["truncated"]
