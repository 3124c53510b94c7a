"""The command `aliquot run`, which runs a Python program with aliquot switched on."""

import click

from aliquot._routing.launch import HELP, USAGE, launch


@click.command(
    help=HELP,
    options_metavar="",
    context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False},
)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar=USAGE)
def run(arguments: tuple[str, ...]) -> None:
    launch(arguments)
