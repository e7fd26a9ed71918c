"""OFU-Ontology (Ghannam and Mahareek 2025): `eg`, sparing the records that an ontology prizes.

Relevant records are only partly erased, by design.
"""

from pydantic import Field, NonNegativeInt

from fuaudit.arrays import Floats, Mask, Rows
from fuaudit.data.dataset import Dataset
from fuaudit.data.ontology import (
    RELEVANCE_QUERY,
    Query,
    Turtle,
    bundled_ontology,
    relevance,
    selected,
)
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.federated.fedavg import Federation
from fuaudit.simulation.unlearners.eg import Eg


class Ofu(Eg):
    name = "ofu"
    summary = "As eg, but partly spares records relevant to an ontology, with recovery training"

    rho: float = Field(default=0.5, ge=0, le=1)
    ontology: Turtle | None = Field(default=None, repr=False)
    relevance_query: Query = Field(default=RELEVANCE_QUERY, repr=False)
    forget_query: Query | None = Field(default=None, repr=False)
    heal_rounds: NonNegativeInt = 1

    def _ontology(self, data: Dataset | None) -> str:
        return self.ontology or (bundled_ontology(data) if data else "")

    def shares(self, engine: Engine, rows: Rows) -> Floats:
        data = engine.records.source
        assert data is not None
        return 1 - self.rho * relevance(data, rows, self._ontology(data), self.relevance_query)

    def selects(self, data: Dataset) -> Mask | None:
        query = self.forget_query
        return selected(data, self._ontology(data), query) if query else None

    def obstacle(self, engine: Engine, federation: Federation) -> str | None:
        if not engine.records.source or not self._ontology(engine.records.source):
            return "needs an ontology of this data, as its setting ontology=FILE.ttl"
        return super().obstacle(engine, federation)
