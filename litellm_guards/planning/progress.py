from litellm_guards.planning.attempt import Progress

__all__ = ["Progress"]
