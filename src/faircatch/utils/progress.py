"""Reports long-running steps on the `faircatch` logger."""

import logging

log = logging.getLogger("faircatch")


def log_step(message: str) -> None:
    """Log `message`, the name of the step that is starting, at INFO level."""
    log.info(message)
