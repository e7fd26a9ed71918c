import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import assert_same
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fuaudit import InputError
from fuaudit.models.architecture import Architecture
from fuaudit.models.checkpoints import read_checkpoint
from fuaudit.models.loading import starting_from, weights_for


def network():
    """Over ten tensors, so that `arr_10` sorts before `arr_2` as text."""
    hidden = [nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 4), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(4, 3))


ARCHITECTURE = Architecture("network", network)
STATE = ARCHITECTURE.initial(1) | {"1.running_mean": torch.arange(4.0)}
OTHER = ARCHITECTURE.initial(2)


def prefixed(prefix, state=STATE):
    return {prefix + name: tensor for name, tensor in state.items()}


def saved(content, name="model.pt"):
    torch.save(content, name)
    return name


def listed(state):
    np.savez("model.npz", *(tensor.numpy() for tensor in state.values()))
    return "model.npz"


def sharded():
    places = {name: f"part-{at % 2}.safetensors" for at, name in enumerate(STATE)}
    for shard in set(places.values()):
        safetensors.torch.save_file({k: STATE[k] for k in STATE if places[k] == shard}, shard)
    Path("model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return "model.safetensors.index.json"


def without(word):
    return {name: tensor for name, tensor in STATE.items() if word not in name}


def load(source, key=None, architecture=ARCHITECTURE):
    return weights_for(architecture, read_checkpoint(source, key))


FORMS = {
    "plain": lambda: saved(STATE),
    "nested": lambda: saved({"epoch": 3, "model_state_dict": STATE, "optimizer": OTHER}, "m.pth"),
    "beside an average": lambda: saved({"ema": OTHER, "model": STATE}),
    "lightning": lambda: saved(
        {"state_dict": prefixed("model.") | prefixed("ema.", OTHER)}, "m.ckpt"
    ),
    "flower": lambda: listed(STATE),
    "flower without counters": lambda: listed(without("num_batches")),
    "list": lambda: saved(list(STATE.values())),
    "shards": sharded,
    "folder of shards": lambda: Path(sharded()).parent,
    "state dict": lambda: STATE,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_weights(in_empty, form):
    assert_same(load(FORMS[form]()), STATE, atol=0)


@given(st.lists(st.sampled_from(["module.", "_module.", "_orig_mod.", "model."]), max_size=4))
def test_wrapper_prefixes_stack(prefixes):
    inner = {name.replace("3.", "3._orig_mod."): tensor for name, tensor in STATE.items()}
    assert_same(load(prefixed("".join(prefixes), inner)), STATE, atol=0)


def test_an_averaged_copy_is_mentioned_and_can_be_chosen(in_empty):
    for form in ("beside an average", "lightning"):
        assert "ema" in read_checkpoint(FORMS[form]()).notes[0]
        assert_same(load(FORMS[form](), "ema"), OTHER, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_upcast(dtype):
    halved = {name: t.to(dtype) if t.is_floating_point() else t for name, t in STATE.items()}
    assert_same(load(halved), STATE, atol=4e-3)


def test_tied_tensors_are_restored(in_empty):
    def tied():
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        model[1].weight = model[0].weight
        return model

    model = tied()
    safetensors.torch.save_model(model, "aliased.safetensors")
    safetensors.torch.save_file(dict(model.named_parameters()), "once.safetensors")
    assert len(read_checkpoint("aliased.safetensors").tensors) == 4
    for name in ("aliased.safetensors", "once.safetensors"):
        assert_same(load(name, architecture=Architecture("tied", tied)), model.state_dict(), 0)


def test_the_hash_covers_every_shard(in_empty):
    first = read_checkpoint(sharded()).sha256
    shard = safetensors.torch.load_file("part-1.safetensors")
    safetensors.torch.save_file({name: t + 1 for name, t in shard.items()}, "part-1.safetensors")
    assert read_checkpoint("model.safetensors.index.json").sha256 != first


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: saved(network()), "pickled torch.nn"),
        (lambda: saved({"model": STATE, "extra": Touches()}), "pickled"),
        (lambda: saved({"model": STATE, "loss": np.float64(1)}), "pickled numpy"),
        (lambda: saved({"teacher": STATE, "student": OTHER}), "--weights-key"),
        (lambda: saved({"epoch": 1}), "no weights"),
        (lambda: saved(without("running")), "BatchNorm's statistics"),
        (lambda: listed(without("running")), "array|statistics"),
        (lambda: saved(STATE | {"extra.weight": torch.ones(2)}), "unknown"),
        (lambda: saved(STATE | {"0.weight": torch.ones(1).expand(1 << 16, 1 << 16)}), "limit"),
    ],
)
def test_a_doubtful_file_is_refused_and_never_unpickled(in_empty, make, cause):
    with pytest.raises(InputError, match=f"model.(pt|npz).*({cause})"):
        load(make())
    assert not Path("unpickled").exists()


def test_an_index_cannot_reach_outside_its_folder(in_empty):
    Path("index.json").write_text('{"weight_map": {"0.weight": "../other.safetensors"}}')
    with pytest.raises(InputError, match="beside it"):
        load("index.json")


def test_a_base_model_gives_the_start_but_for_its_head_and_shows_what_was_frozen():
    base = OTHER | {"5.weight": torch.ones(9, 4), "5.bias": torch.ones(9)}
    tuned = STATE | {"0.weight": OTHER["0.weight"]}
    model = starting_from(ARCHITECTURE, read_checkpoint(base), tuned).seeded(7)
    assert torch.equal(model[3].weight, OTHER["3.weight"])
    assert torch.equal(model[5].weight, ARCHITECTURE.initial(7)["5.weight"])
    assert (model[0].weight.requires_grad, model[3].weight.requires_grad) == (False, True)
    with pytest.raises(InputError, match="before model itself"):
        starting_from(ARCHITECTURE, read_checkpoint(STATE), STATE)
