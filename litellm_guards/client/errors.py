"""The two ways in which steering ends without an answer."""


class SteeringError(Exception):
    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text
        """As much of the answer as had been written."""


class GaveUp(SteeringError):
    """The turn after the last steer was cut too."""


class NeedsCompaction(SteeringError):
    """The window is full. Shorten the conversation and ask again."""
