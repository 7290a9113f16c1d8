"""The entry point of the `faircatch` command."""

import signal
import sys

from faircatch.cli.exit_codes import normalise_exit_codes
from faircatch.utils.startup import optimise_startup


def main() -> None:
    _install_interrupt_handlers("SIGTERM", "SIGHUP", "SIGQUIT")
    with optimise_startup(sys.argv), normalise_exit_codes():
        from faircatch.cli.commands import app

        app(prog_name="faircatch", windows_expand_args=False)  # A glob is one argument, and faircatch expands it.


def _install_interrupt_handlers(*signal_names: str) -> None:
    """Make each of `signal_names` raise KeyboardInterrupt, so that temporary files are removed as on Ctrl-C.

    A signal that is ignored, as under nohup, stays ignored.
    """
    for signal_number in (getattr(signal, name) for name in signal_names if hasattr(signal, name)):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, signal.default_int_handler)


if __name__ == "__main__":
    main()
