"""Records as an RDF graph beside an ontology, and SPARQL over them. Nothing reaches the network."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import numpy as np
import pandas as pd
from pydantic import AfterValidator, BeforeValidator

from fuaudit.arrays import Floats, Mask, Rows
from fuaudit.data.cells import spelling
from fuaudit.data.dataset import Dataset
from fuaudit.errors import InputError, reading
from fuaudit.usercode import running

if TYPE_CHECKING:
    from rdflib import Graph

NAMESPACE = "urn:fuaudit:"
RELEVANCE_QUERY = """SELECT ?record (MAX(?r) AS ?score) WHERE {
  { ?concept :relevance ?r . ?value rdfs:subClassOf* ?concept }
  { ?record ?column ?value . FILTER EXISTS { ?record a :Record } }
} GROUP BY ?record"""
BUNDLED = {path.stem: path for path in Path(__file__).with_name("ontologies").glob("*.ttl")}
ADULT_COLUMNS = {"workclass", "education", "occupation"}
REMOTE = {"ServiceGraphPattern": "SERVICE", "DatasetClause": "FROM"}


def names_file(setting: object) -> bool:
    """Whether the setting is a path, and not inline text or a bundled ontology's name."""
    return isinstance(setting, str) and not re.search(r"[\n{]", setting) and setting not in BUNDLED


def _text(given: object) -> str:
    """A file's text, where the setting names one. The text is what a run records."""
    if isinstance(given, str) and not names_file(given) and given not in BUNDLED:
        return given
    path = BUNDLED.get(str(given), Path(str(given)))
    with reading(path, "text"):
        return path.read_text(encoding="utf-8-sig") + "\n"


def _graph(ontology: str, source: object = "The ontology") -> "Graph":
    from rdflib import Graph

    with running(source, "Correct its Turtle."):
        return Graph().parse(data=ontology, format="turtle", publicID=NAMESPACE)


def _turtle(given: object) -> object:
    _graph(text := _text(given), "The ontology" if text == given else given)
    return text


def _local_select(query: str) -> str:
    from rdflib.plugins.sparql.parser import parseQuery

    with running("The query", "Correct its SPARQL."):
        tree = parseQuery(query)
    names = set(_clauses(tree))
    if remote := [REMOTE[name] for name in REMOTE if name in names]:
        raise InputError(f"The query has {remote[0]}, which can reach the network. Remove it.")
    if "SelectQuery" not in names:
        raise InputError("The query must be a SELECT. Rewrite it.")
    return query


def _clauses(node: Any) -> Iterator[str]:
    from pyparsing import ParseResults

    if isinstance(node, Mapping) and not isinstance(node, ParseResults):
        yield getattr(node, "name", "")
        node = list(dict.values(node))  # type: ignore[arg-type]
    if isinstance(node, list | ParseResults):
        for child in node:
            yield from _clauses(child)


Turtle = Annotated[str, BeforeValidator(_turtle)]
Query = Annotated[str, BeforeValidator(_text), AfterValidator(_local_select)]


def bundled_ontology(data: Dataset) -> str:
    """The one that describes this data, or nothing."""
    is_adult = isinstance(data.features, pd.DataFrame) and set(data.features) >= ADULT_COLUMNS
    name = "adult" if is_adult else data.name
    return BUNDLED[name].read_text() if name in BUNDLED else ""


def _bindings(data: Dataset, rows: Rows, ontology: str, query: str) -> dict[int, dict[str, Any]]:
    """The query's results by row. Numbers are literals, and a category is `:COLUMN-VALUE`."""
    from rdflib import RDF, RDFS, Literal, Namespace

    graph, namespace = _graph(ontology), Namespace(NAMESPACE)
    rows = rows[rows < len(data)]  # Synthetic records, such as markers, have no description.
    nodes = {namespace[f"rec_{row}"]: row for row in rows.tolist()}
    columns = dict(data.features.items()) if isinstance(data.features, pd.DataFrame) else {}
    for node in nodes:
        graph.add((node, RDF.type, namespace.Record))
    for name, column in (columns | {"label": data.labels}).items():
        term = quote(str(name), safe="")
        is_number = name != "label" and pd.api.types.is_numeric_dtype(column)
        for node, value in zip(nodes, column.iloc[rows].tolist(), strict=True):
            if not pd.isna(value):
                category = f"{term}-{quote(spelling(value), safe='')}"
                cell = Literal(value) if is_number else namespace[category]
                graph.add((node, namespace[term], cell))
    with running("The query", "Correct its SPARQL."):
        result = graph.query(query, initNs={"": namespace, "rdf": RDF, "rdfs": RDFS})
        if "record" not in map(str, result.vars or []):
            raise InputError("The query does not select ?record. Add that.")
        bindings = [{str(key): term for key, term in found.items()} for found in result.bindings]
    return {nodes[found["record"]]: found for found in bindings if found.get("record") in nodes}  # type: ignore[index]


def relevance(data: Dataset, rows: Rows, ontology: str, query: str) -> Floats:
    """Each row's `?score`, or 0 where the query does not match it."""
    bindings = _bindings(data, rows, ontology, query)
    texts = pd.Series([str(bindings[row].get("score")) if row in bindings else "0" for row in rows])
    scores = pd.to_numeric(texts, errors="coerce")
    if not (valid := scores.between(0, 1)).all():
        raise InputError(
            f"The relevance query gives the ?score {texts[~valid].iloc[0]:.40}. Make it, and each "
            ":relevance, a number from 0 to 1."
        )
    return scores.to_numpy(float)


def selected(data: Dataset, ontology: str, query: str) -> Mask:
    rows = np.arange(len(data))
    return np.isin(rows, list(_bindings(data, rows, ontology, query)))
