from litellm_guards.planning.thoughts import end_thought

__all__ = ["end_thought"]
