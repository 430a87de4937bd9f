from litellm_guards.planning.thoughts import prompt_end

__all__ = ["prompt_end"]
