"""From `--scheme` to a way of training."""

from fuaudit.errors import InputError
from fuaudit.simulation.federated.clusters import Clusters
from fuaudit.simulation.federated.fedavg import Scheme
from fuaudit.simulation.federated.shards import Shards

GROUPED = {Clusters.name: Clusters, Shards.name: Shards}
MOST_GROUPS = 100


def parse_scheme(text: str) -> Scheme:
    name, _, count = text.lower().partition(":")
    if text.lower() == Scheme.name:
        return Scheme()
    if name in GROUPED and (not count or (count.isdecimal() and 0 < int(count) <= MOST_GROUPS)):
        return GROUPED[name](int(count)) if count else GROUPED[name]()
    raise InputError(
        f"--scheme {text}: use fedavg, knot[:CLUSTERS] or fedwiper[:SHARDS], with up to "
        f"{MOST_GROUPS} groups."
    )
