"""What the guard does to a turn. Nothing here does I/O or reads a clock: `runtime/` does that for it.

`turn.py` is the loop. Its three steps are `request/`, `stream/` and `checks/`, and `calls/` reads tool calls for them.
"""

from typing import Any

Json = dict[str, Any]
