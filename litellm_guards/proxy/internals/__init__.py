"""All that the guard uses of LiteLLM. Most of it is no public interface, so any release may move it.

`required.py` has the classes and functions without which the guard can't be attached. `features.py` has every other
name, with what it is for and what is lost without it. `call_data.py` and `router.py` read the objects that LiteLLM
hands over. Outside this folder only the callback imports litellm, for its documented base class.
"""
