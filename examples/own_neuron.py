"""Train SiGNN with a neuron of your own, then save it and load it again."""

import tempfile

from torch import Tensor

import signn_sj as sg
from signn_sj.nn import BLIFNode


class SoftResetBLIF(BLIFNode):
    """A spike takes the threshold off the voltage, where BLIF's sets it to zero."""

    def neuronal_reset(self, spike: Tensor) -> None:
        self.v = self.v - spike * self.theta * self.v.sign()


graph = sg.load_dataset("pubmed")

# `neuron` is a name, or any function from the number of channels to a SpikingJelly neuron.
model = sg.train(graph, "signn", neuron=SoftResetBLIF, hidden=(32, 16), epochs=5)
rates = sg.analysis.firing_rates(model, graph, by="layer")
print(rates[["layer", "rate_existing"]])

with tempfile.TemporaryDirectory() as folder:
    model.save(folder)
    loaded = sg.load_pretrained(folder, neuron=SoftResetBLIF)  # A checkpoint holds no code.

scores = sg.evaluate(loaded, graph)
print(f"Micro-F1 {scores['micro_f1']:.1f}; label propagation {scores['baseline']['micro_f1']:.1f}")
