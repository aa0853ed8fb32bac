"""Node classifiers without an encoder.

DeepWalk (Perozzi et al., 2014) and Node2Vec (Grover and Leskovec, 2016) are a linear classifier on
the vectors of the last snapshot. Label propagation is the baseline beside every score.
"""

from signn_sj.models.registry import NO_ENCODER, register_model

_LINEAR = {"statistics": False, "epochs": 40, "lr": 0.03, "weight_decay": 0.01}
register_model("deepwalk", NO_ENCODER, nodes=_LINEAR | {"structure": "deepwalk"})
register_model("node2vec", NO_ENCODER, nodes=_LINEAR | {"structure": "node2vec"})
register_model(
    "label_propagation",
    NO_ENCODER,
    is_trained=False,
    nodes={"structure": "none", "propagation": True},
)
