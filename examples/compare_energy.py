"""SpikingJelly's estimate of the energy for one batch, with three neurons and without any."""

from typing import Any

import pandas as pd
import torch
from spikingjelly.activation_based import op_counter

import signn_sj as sg

VARIANTS: dict[str, dict[str, Any]] = {
    "BLIF": {"neuron": "blif"},
    "LIF": {"neuron": "lif"},
    "PLIF": {"neuron": "plif"},
    "no spikes": {"activation": "none"},
}

graph = sg.load_dataset("pubmed")
rows = {}
for name, settings in VARIANTS.items():
    model = sg.train(graph, "signn", hidden=(32, 16), epochs=5, weight_decay=0.01, **settings)
    torch.manual_seed(0)  # So that all get the same nodes.
    batch = next(iter(model.loader(graph)))
    estimate = op_counter.estimate_simple_energy(model, batch)
    rows[name] = {
        "Micro-F1": model.report["micro_f1"],
        "compute, mJ": estimate.energy_compute_pj / 1e9,
        "memory, mJ": estimate.energy_memory_pj / 1e9,
    }

print(pd.DataFrame(rows).T.round(2))
print(f"Label propagation has Micro-F1 {model.report['baseline']['micro_f1']:.2f}.")
