"""Train SiGNN in a loop of your own. Look at the curves with `tensorboard --logdir runs`."""

import copy
import math

import torch
from torch.utils.tensorboard import SummaryWriter

import signn_sj as sg

torch.manual_seed(0)
graph = sg.load_dataset("pubmed")
model = sg.create_model("signn", graph, train_ratio=0.4, neuron="plif", hidden=(32, 16))
loader = model.loader(graph)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)

least_error = math.inf
with SummaryWriter("runs/own_loop") as writer:
    for epoch in range(5):
        for step, batch in enumerate(loader, epoch * len(loader)):
            optimizer.zero_grad()
            # For a loss of your own, `model(batch)` has the logits and `batch.target` the classes.
            loss = model.loss(batch)
            loss.backward()
            optimizer.step()
            writer.add_scalar("loss", loss.item(), step)

        validation = loader.validate()
        writer.add_scalar("validation Micro-F1", validation.score, epoch)
        if validation.error < least_error:
            least_error = validation.error
            best_weights = copy.deepcopy(model.state_dict())

model.load_state_dict(best_weights)
model.calibrate(graph)
scores = sg.evaluate(model, graph)
print(f"Micro-F1 {scores['micro_f1']:.1f}; label propagation {scores['baseline']['micro_f1']:.1f}")
