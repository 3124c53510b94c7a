"""The `aliquot` command. Its sub-commands come from plugins."""

import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import click

from aliquot._cli.compile import compile_kernels
from aliquot._cli.plugins import plugins
from aliquot._cli.run import run
from aliquot._cli.sample import sample
from aliquot._cli.sketch import sketch
from aliquot._errors import AliquotError, AliquotWarning, printable
from aliquot._plugins.registry import Registry


class _Commands(click.Group):
    """The built-in commands, and those that the registry in the context's `obj` offers."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *ctx.obj._offers("command")})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        claims = ctx.obj._offers("command").get(cmd_name)
        if cmd_name in self.commands or not claims:
            return self.commands.get(cmd_name)
        command: click.Command = claims[0].offer
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        # Help lists every command. Only running one that is contested or unavailable is an error.
        name, command, rest = super().resolve_command(ctx, args)
        if name is not None and name not in self.commands:
            command = ctx.obj._find("command", name).offer
        return name, command, rest


@click.group(
    cls=_Commands,
    commands=[compile_kernels, plugins, run, sample, sketch],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="aliquot")
def aliquot() -> None:
    """Train XGBoost models and build Lance indexes faster, and sample or sketch tables."""


def main(arguments: Sequence[str] | None = None, registry: Registry | None = None) -> int:
    """Run the command line, and return its exit status."""
    with warnings.catch_warnings(), _signals_as_interrupts() as received:
        warnings.simplefilter("always", AliquotWarning)
        warnings.showwarning = lambda message, *_: _say("warning", message)
        try:
            registry = registry or Registry.default()
            status = aliquot.main(arguments, "aliquot", obj=registry, standalone_mode=False)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            return 2
        except click.ClickException as error:
            _say("error", error.format_message())
            return 2
        except (AliquotError, OSError) as error:
            _say("error", error)
            return 1 if isinstance(error, OSError) else 2
        except Exception as error:
            # A library that is interrupted in a callback may raise an error of its own.
            if not (received or isinstance(error, click.Abort)):
                raise
            _say("error", "interrupted")
            cause = received[0] if received else signal.SIGINT
            return 128 + cause  # A shell gives this status to a process that a signal has ended.
    return status if isinstance(status, int) else 0


@contextmanager
def _signals_as_interrupts() -> Iterator[list[int]]:
    """Let a request to end clean up as Ctrl-C does. Yield the signals that have come."""
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        # After the first signal, only Ctrl-C may cut the cleaning short.
        if len(received) == 1 or number == signal.SIGINT:
            raise KeyboardInterrupt

    with ExitStack() as stack:
        for number in _signals_to_catch():
            previous = signal.signal(number, interrupt)
            stack.callback(signal.signal, number, previous)
        yield received


def _signals_to_catch() -> list[signal.Signals]:
    """Return the requests to end that have no handler yet. Only the main thread may set one."""
    if threading.current_thread() is not threading.main_thread():
        return []
    requests = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    defaults = signal.SIG_DFL, signal.default_int_handler
    return [each for each in requests if signal.getsignal(each) in defaults]


def _say(kind: str, message: object) -> None:
    one_line = " ".join(printable(message).splitlines())
    print(f"aliquot: {kind}: {one_line}", file=sys.stderr)
