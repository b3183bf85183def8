"""The errors that command lines print as one line, without a traceback."""


class InputError(ValueError):
    """Something the user supplied cannot be used. The message names the cause."""


class TrainingInterrupted(Exception):
    """A signal stopped training, after a checkpoint was saved."""
