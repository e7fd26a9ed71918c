import socket

import numpy as np
import pytest

from fuaudit import InputError
from fuaudit.data.ontology import RELEVANCE_QUERY, bundled_ontology, relevance
from fuaudit.data.readers import read_data
from fuaudit.simulation.unlearners import create_unlearner


@pytest.fixture(scope="module")
def adult():
    return read_data("adult")


@pytest.fixture(autouse=True)
def no_sockets(monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    monkeypatch.setattr(socket, "getaddrinfo", None)


def test_a_record_scores_as_its_most_relevant_concept(adult):
    table = adult.features[:400]
    scores = relevance(adult, np.arange(400), bundled_ontology(adult), RELEVANCE_QUERY)
    assert set(scores[table["education"] == "Masters"]) == {0.9}
    assert set(scores[table["education"] == "Bachelors"]) == {0.6, 0.7}
    assert scores.min() == 0


def test_a_forget_query_selects_records(adult):
    query = """SELECT ?record {
        ?record :age ?age ; :education/rdfs:subClassOf* :Degree FILTER(?age > 50) }"""
    few = type(adult)(adult.name, adult.features[:500], adult.labels[:500])
    degrees = ["Bachelors", "Masters", "Doctorate", "Prof-school"]
    expected = few.features["education"].isin(degrees) & (few.features["age"] > 50)
    assert (
        create_unlearner("ofu", {"forget-query": query}).selects(few).tolist() == expected.tolist()
    )


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT ?record { SERVICE <urn:x> { ?record ?p ?o } }", "SERVICE"),
        (
            "select ?record { ?record ?p ?o filter exists { service silent ?o { ?a ?b ?c } } }",
            "SERVICE",
        ),
        ("SELECT ?record { { SELECT ?record { OPTIONAL { SERVICE <urn:x> {} } } } }", "SERVICE"),
        ("SELECT ?record FROM <urn:x> { ?record ?p ?o }", "FROM"),
        ("SELECT ?record FROM NAMED <urn:x> { ?record ?p ?o }", "FROM"),
        ("DESCRIBE ?record { ?record ?p ?o }", "SELECT"),
        ("LOAD <urn:x> {", "SPARQL"),
    ],
)
def test_only_local_selects_are_run(query, cause):
    with pytest.raises(InputError, match=cause):
        create_unlearner("ofu", {"relevance-query": query})


def test_an_import_in_an_ontology_is_not_followed(adult):
    text = "<urn:a> <http://www.w3.org/2002/07/owl#imports> <urn:b> .\n"
    assert not relevance(adult, np.arange(5), text, RELEVANCE_QUERY).any()


def test_bad_turtle_and_bad_scores_are_named(adult, tmp_path):
    (tmp_path / "bad.ttl").write_text(":a :b")
    with pytest.raises(InputError, match=r"bad\.ttl.*Turtle"):
        create_unlearner("ofu", {"ontology": tmp_path / "bad.ttl"})
    text = "@prefix : <urn:fuaudit:> .\n:sex-Male :relevance 7 ."
    with pytest.raises(InputError, match="from 0 to 1"):
        relevance(adult, np.arange(20), text, RELEVANCE_QUERY)
