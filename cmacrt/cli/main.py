"""The `cmacrt` program: its commands, and errors as one line rather than a traceback."""

import _thread
import json
import logging
import os
import pkgutil
import signal
import sys
import threading
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

from cmacrt.cli import commands
from cmacrt.cli.option_groups import expand_option_groups
from cmacrt.errors import CmacrtError

_interrupt_was_dropped = threading.Event()


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        """Typer's help shows a flag as `<bool>`, as if it took a value."""
        parameters: list[Any] = super().get_params(ctx)
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters


class _Group(TyperGroup, _Command):
    pass


app = typer.Typer(
    cls=_Group,
    help="A real-time learning controller for robot arms. Start with: cmacrt sim --config arm.yaml",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in pkgutil.iter_modules(commands.__path__):
    command = import_module(f"{commands.__name__}.{module.name}").command
    app.command(module.name, cls=_Command)(expand_option_groups(command))


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(version("cmacrt"))
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Show the version."),
) -> None:
    pass


def _exit_with_error(message: str) -> NoReturn:
    try:
        print(json.dumps({"error": message}) + "\n" if "--json" in sys.argv else "", end="", flush=True)
    except OSError:  # stdout itself is unwritable, and Python would flush it again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(f"cmacrt: {message}")


def _reraise_interrupt(unraisable: Any) -> None:
    """Python drops a Ctrl-C that lands in a callback from C, as LLVM makes while kernels compile or load."""
    if not issubclass(unraisable.exc_type, KeyboardInterrupt):
        return sys.__unraisablehook__(unraisable)
    _interrupt_was_dropped.set()
    threading.Timer(0.02, _thread.interrupt_main).start()  # once the callback has returned


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # `kill` cleans up as Ctrl-C does
    sys.unraisablehook = _reraise_interrupt
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115  # A service may have closed it.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # A name may not fit the locale.
    if sys.stderr and sys.stderr.isatty() and logging.lastResort:
        logging.lastResort.setLevel(logging.INFO)  # This handler follows a progress bar's redirection of stderr.
        logging.getLogger("cmacrt").setLevel(logging.INFO)
    try:
        try:
            app()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Only the exit is left.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            sys.stdout.flush()
            if _interrupt_was_dropped.is_set():  # It is the cause of any later failure.
                raise KeyboardInterrupt
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except CmacrtError as error:
        _exit_with_error(str(error))
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
    except MemoryError:
        _exit_with_error("out of memory")
