"""What the spikes of a model do on a graph, as tidy DataFrames."""

from signn_sj.analysis.anomalies import anomalies
from signn_sj.analysis.energy import AC_RULES, MAC_RULES, operations
from signn_sj.analysis.neurons import learned_rates, neuron_census, traces
from signn_sj.analysis.paper import growth, growth_correlation, linear_probe, spike_vectors
from signn_sj.analysis.rates import firing_rates
from signn_sj.analysis.recording import monitored_nodes
from signn_sj.analysis.surprise import surprise

__all__ = [
    "AC_RULES",
    "MAC_RULES",
    "anomalies",
    "firing_rates",
    "growth",
    "growth_correlation",
    "learned_rates",
    "linear_probe",
    "monitored_nodes",
    "neuron_census",
    "operations",
    "spike_vectors",
    "surprise",
    "traces",
]
