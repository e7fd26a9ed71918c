"""A Flower federation on MNIST. Only the lines marked `fuaudit` differ from a plain one."""

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

import fuaudit  # fuaudit

CLIENTS, ROUNDS, EPOCHS, LR, BATCH_SIZE = 8, 16, 4, 0.2, 32
client, server = ClientApp(), ServerApp()


def network():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))


@client.train()
def train(message, context):
    name = f"site-{context.node_config['partition-id']}"
    if name == "site-5" and message.content["config"]["server-round"] > ROUNDS // 4:
        raise ConnectionError("This site drops out.")
    with np.load(f"{name}.npz") as data:
        x, y = torch.tensor(data["x"]) / 255, torch.tensor(data["y"]).long()
    model = network()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimizer = torch.optim.SGD(model.parameters(), LR)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(y)).split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
    reply = {
        "arrays": ArrayRecord(model.state_dict()),
        "metrics": MetricRecord({"num-examples": len(y)}),
        "about": ConfigRecord({"site": name}),  # fuaudit, if node ids will not do as names
    }
    return Message(RecordDict(reply), reply_to=message)


@server.main()
def serve(grid, context):
    strategy = FedAvg(
        fraction_train=0.75, fraction_evaluate=0, min_train_nodes=6, min_available_nodes=CLIENTS
    )
    recipe = {"optimizer": "sgd", "lr": LR, "epochs": EPOCHS, "batch_size": BATCH_SIZE}  # fuaudit
    fuaudit.record_flower(strategy, "run", name_key="site", **recipe)  # fuaudit
    result = strategy.start(grid, ArrayRecord(network().state_dict()), ROUNDS)
    torch.save(result.arrays.to_torch_state_dict(), "final.pt")
