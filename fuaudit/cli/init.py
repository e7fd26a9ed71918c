from fuaudit.cli import options as o
from fuaudit.cli.outputs import deliver

EXAMPLE = "fuaudit init old.pt new.pt --forget deleted.csv --shadow spare.csv --label outcome"


def init(
    before: o.Before,
    after: o.After,
    forget: o.Forget = None,
    shadow: o.Shadow = None,
    retain: o.Retain = None,
    holdout: o.Holdout = None,
    label: o.Label = None,
    model: o.Model = None,
    weights_key: o.WeightsKey = None,
    dir: o.Beside = None,
    json: o.Json = None,
    quiet: o.Quiet = False,
    force: o.Force = False,
) -> None:
    """Write a commented fuaudit.toml for a pair made elsewhere."""
    arguments = o.api_arguments(locals())
    from fuaudit.api.init import init
    from fuaudit.report.text import printable

    result = init(**arguments)
    model_is = model or result.architecture or "of no known kind, so name it in that file"
    deliver(result, json, quiet, printable(f"Wrote {result.path}. The model is {model_is}."))
