"""The command `aliquot compile`, which fills the cache of compiled kernels."""

import click

from aliquot._errors import UnavailableError
from aliquot._jit.cache import cache_folders, writable_folder
from aliquot._plugins.registry import Registry


@click.command("compile")
@click.pass_obj
def compile_kernels(registry: Registry) -> None:
    """Compile every CPU kernel now, so that no job has to.

    The code is for this kind of processor. It is kept under NUMBA_CACHE_DIR if
    that is set, and otherwise in the user's cache.
    """
    from aliquot._compiling import compile_all

    folder = writable_folder()
    if folder is None:
        raise UnavailableError(
            f"{cache_folders()[0]} cannot be written; set NUMBA_CACHE_DIR to a folder that can"
        )
    with registry.phase("compiling kernels") as phase:
        n_kernels = compile_all(phase.reach)
    click.echo(f"{n_kernels} kernels are compiled, in {click.format_filename(folder)}")
