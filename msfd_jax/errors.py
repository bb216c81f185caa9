"""The error that users can mend."""


class InputError(ValueError):
    """Something is wrong with what the user gave. The message names the thing, the cause and the way out."""
