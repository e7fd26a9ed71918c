from fuaudit.cli import options as o
from fuaudit.cli.outputs import deliver

EXAMPLE = "fuaudit list --json -"


def catalog(json: o.Json = None, quiet: o.Quiet = False, force: o.Force = False) -> None:
    """Show the unlearners, attacks, defenses, models and data sets."""
    from fuaudit.api.catalog import catalog
    from fuaudit.cli.summaries import render_catalog

    result = catalog()
    deliver(result, json, quiet or json == "-", render_catalog(result))
