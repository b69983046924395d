"""The `gpsysid` command. Each command imports what it needs when it runs, so that `--help` answers at once."""

from __future__ import annotations

import io
import sys
from typing import Any

import click

from gpsysid import __version__
from gpsysid.cli import frequency, options
from gpsysid.cli.messages import in_shell_words
from gpsysid.errors import GpsysidError


class _Commands(click.Group):
    """Ends a run that the user can put right with one message, not a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
            sys.stdout.reconfigure(errors="replace")  # a pipe on Windows cannot take the summary's arrow
        try:
            return super().invoke(ctx)
        except GpsysidError as error:
            raise click.ClickException(in_shell_words(str(error))) from None
        except BrokenPipeError:  # click ends quietly
            raise
        except OSError as error:
            raise click.ClickException(f"Reading or writing failed: {error}.") from None
        except MemoryError:
            raise click.ClickException("There is not enough memory. Use fewer lags, draws or samples.") from None

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="gpsysid")
def main() -> None:
    """Learn a linear system's impulse response, with its uncertainty, from a log of its inputs and outputs.

    \b
    gpsysid fit oven.csv -i Heater -o Temp -t Time --save oven.npz --report oven.html
    """


@main.command()
@options.fitting
def fit(**given: Any) -> None:
    """Fit a model to logs and print its summary.

    FILES are CSV, TSV or whitespace text, .xlsx, .mat, .npz or .parquet. Several are experiments on one plant
    or, if each holds only some of the signals, one experiment.
    """
    from gpsysid.cli import commands

    commands.learn(False, **given)


@main.command()
@options.fitting
@options.sampler
def sample(**given: Any) -> None:
    """As fit, with the hyperparameters sampled by NUTS."""
    from gpsysid.cli import commands

    commands.learn(True, **given)


@main.command()
@options.validating
def validate(**given: Any) -> None:
    """Score a saved model on logs.

    The columns are those with the model's names, unless --inputs and --outputs name others, in the model's order.
    """
    from gpsysid.cli import commands

    commands.validate(**given)


@main.command()
@options.simulating
def simulate(**given: Any) -> None:
    """Run a saved model on a log's inputs.

    The outputs and their 95 % bands go to standard output as CSV, or to --csv.
    """
    from gpsysid.cli import commands

    commands.simulate(**given)


main.add_command(frequency.frequency)


@main.command()
@options.demonstrating
def demo(**given: Any) -> None:
    """Fit a simulated plant and plot the result beside the truth."""
    from gpsysid.cli import demonstration

    demonstration.run(**given)
