"""Listening in on a Flower strategy, of the message API or of the older one."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial, wraps
from typing import Any

import torch

from fuaudit.errors import InputError, extra
from fuaudit.models.state import State
from fuaudit.runs.recording import Recorder

Replies = list[tuple[str, State, float]]


class Bridge:
    """It replaces two methods of the strategy itself, so a strategy's own loop is recorded too."""

    def __init__(self, recorder: Recorder, names: list[str] | None, name_key: str | None) -> None:
        self.recorder, self.names, self.name_key = recorder, names, name_key
        self.flower = extra("flwr.common", "flower", "Recording")

    def attach(self, strategy: Any) -> None:
        if hasattr(strategy, "aggregate_train"):
            inner = getattr(strategy, "strategy", strategy)
            key = getattr(inner, "weighted_by_key", "num-examples")
            self._watch(strategy, "train", self._of_arrays, partial(self._messages, key))
        elif not hasattr(strategy, "aggregate_fit"):
            raise InputError(f"{type(strategy).__name__}: is no Flower strategy. Give one.")
        elif self.names is None:
            raise InputError("This strategy's arrays have no names. Give the network as model=.")
        else:
            self._watch(strategy, "fit", self._of_parameters, self._results)

    def _watch(
        self,
        strategy: Any,
        step: str,
        state_of: Callable[[Any], State],
        read: Callable[[Iterable[Any]], Replies],
    ) -> None:
        configure = getattr(strategy, f"configure_{step}")
        aggregate = getattr(strategy, f"aggregate_{step}")

        @wraps(configure)
        def configuring(*args: Any, **named: Any) -> Any:
            _, sent, *_ = inspect.signature(configure).bind(*args, **named).args
            self.recorder.begin_round(state_of(sent))
            return configure(*args, **named)

        @wraps(aggregate)
        def aggregating(*args: Any, **named: Any) -> Any:
            call = inspect.signature(aggregate).bind(*args, **named)
            key = [*call.arguments][1]
            call.arguments[key] = list(call.arguments[key])
            # Read first: some strategies clip the replies in place.
            replies = read(call.arguments[key])
            models = {name: (state, size) for name, state, size in replies}
            if len(models) < len(replies):
                raise InputError(f"Two clients have the same {self.name_key}. Give each its own.")
            outcome = aggregate(*call.args, **call.kwargs)
            self.recorder.end_round(models, None if outcome[0] is None else state_of(outcome[0]))
            return outcome

        setattr(strategy, f"configure_{step}", configuring)
        setattr(strategy, f"aggregate_{step}", aggregating)

    def _of_arrays(self, record: Any) -> State:
        arrays = {name: torch.tensor(array.numpy()) for name, array in record.items()}
        # A record that was made from a list has numbers for names.
        if not all(name.isdigit() for name in arrays):
            return arrays
        return self._named([arrays[name] for name in sorted(arrays, key=int)])

    def _of_parameters(self, parameters: Any) -> State:
        return self._named([*map(torch.tensor, self.flower.parameters_to_ndarrays(parameters))])

    def _named(self, tensors: list[torch.Tensor]) -> State:
        if self.names is None or len(self.names) != len(tensors):
            raise InputError(
                f"Flower sent {len(tensors)} arrays without names. Give as model= the network "
                "whose state_dict() they are."
            )
        return dict(zip(self.names, tensors, strict=True))

    def _messages(self, weight_key: str, messages: Iterable[Any]) -> Replies:
        replies = []
        for message in messages:
            if not message.has_error():
                content = message.content
                records = [*content.config_records.values(), *content.metric_records.values()]
                facts = {key: value for record in records for key, value in record.items()}
                arrays = {k: a for part in content.array_records.values() for k, a in part.items()}
                name = self._name(message.metadata.src_node_id, facts)
                replies.append((name, self._of_arrays(arrays), facts.get(weight_key, 1)))
        return replies

    def _results(self, results: Iterable[Any]) -> Replies:
        replies = []
        for proxy, result in results:
            name = self._name(proxy.cid, result.metrics)
            replies.append((name, self._of_parameters(result.parameters), result.num_examples))
        return replies

    def _name(self, node: object, facts: Mapping[str, Any]) -> str:
        if self.name_key and self.name_key not in facts:
            raise InputError(
                f"The reply of node {node} has no {self.name_key!r}. Have it send one."
            )
        return str(facts[self.name_key] if self.name_key else node)
