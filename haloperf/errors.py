"""Failures that are the user's to act on, reported without a traceback."""


class HaloperfError(Exception):
    """A failure of haloperf's work. The command line prints its message and exits with `exit_code`."""

    exit_code = 1


class InputError(HaloperfError):
    """An option, a file or the way the job was launched is wrong."""

    exit_code = 2


class SharedError(InputError):
    """An input error that every task of a launch finds by itself, so that only the first reports it."""


class WrongHaloError(HaloperfError):
    """An exchange delivered values other than the owner's."""
