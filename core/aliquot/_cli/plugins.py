"""The command `aliquot plugins`, which lists what is installed and what does not work."""

import json
import warnings
from typing import Any

import click

from aliquot._errors import AliquotError, AliquotWarning
from aliquot._plugins.loading import Plugin
from aliquot._plugins.registry import OFFERS, Registry


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.pass_obj
def plugins(registry: Registry, as_json: bool) -> None:
    """List the plugins, where they come from, what they offer and what is unavailable."""
    # The faults that would be warned of are part of the list.
    with warnings.catch_warnings(action="ignore", category=AliquotWarning):
        entries = [_describe(plugin, registry) for plugin in registry._plugins]
    if as_json:
        click.echo(json.dumps(entries))
        return
    for entry in entries:
        click.echo(f"{entry['name']} ({entry['origin']})")
        for noun, names in entry["offers"].items():
            click.echo(f"  {noun}s: {', '.join(names)}")
        for reason in entry["unavailable"]:
            click.echo(f"  unavailable: {reason}")


def _describe(plugin: Plugin, registry: Registry) -> dict[str, Any]:
    offers: dict[str, list[str]] = {}
    unavailable = [plugin.missing] if plugin.missing else []
    for noun in OFFERS:
        for name, claims in registry._offers(noun).items():
            if all(claim.plugin is not plugin for claim in claims):
                continue
            offers.setdefault(noun, []).append(name)
            if plugin.missing:
                continue
            try:
                if noun == "device":  # Only making a device shows whether it works.
                    registry._make(noun, name)
                else:
                    registry._find(noun, name)
            except AliquotError as error:
                unavailable.append(f"{noun} {name}: {error}")
    return {
        "name": plugin.name,
        "origin": plugin.origin,
        "offers": offers,
        "unavailable": [*unavailable, *plugin.faults],
    }
