"""The httpx transport below LiteLLM, its driver, and one file for each stage of the stream.

encode | collect ◄ merge ◄ calls ◄ Turn ◄ dialect ◄ decode ◄ the server
"""
