from typing import Any

from fuaudit.cli import options as o
from fuaudit.cli.outputs import deliver

EXAMPLE = "fuaudit init old.pt new.pt --forget deleted.csv --shadow spare.csv --label outcome"


@o.taking(o.PAIR, before="dir")
def init(
    before: o.Before,
    after: o.After,
    dir: o.Beside = None,
    json: o.Json = None,
    quiet: o.Quiet = False,
    force: o.Force = False,
    **keywords: Any,
) -> None:
    """Write a commented fuaudit.toml for a pair made elsewhere."""
    arguments = o.api_arguments(locals())
    from fuaudit.api.init import init
    from fuaudit.report.text import printable

    result = init(**arguments)
    model_is = (
        keywords["model"] or result.architecture or "of no known kind, so name it in that file"
    )
    deliver(result, json, quiet, printable(f"Wrote {result.path}. The model is {model_is}."))
