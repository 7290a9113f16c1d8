"""The exception types of faircatch's public API."""


class FaircatchError(Exception):
    """The base class of all faircatch exceptions. The CLI exits with code 2 on these."""


class SpecError(FaircatchError, ValueError):
    """The spec or an option is invalid, or conflicts with another."""


class DataError(FaircatchError, ValueError):
    """The input table cannot be parsed, or does not meet the requirements of the command."""


class ModelError(FaircatchError, ValueError):
    """A saved or external model cannot be loaded or applied."""


class OutputError(FaircatchError):
    """An output cannot be written, or the machine ran out of disk or memory."""
