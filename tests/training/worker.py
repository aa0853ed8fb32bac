"""The entry points of the processes that `test_distributed.py` starts with torchrun."""

import json
import os
import pickle
import signal
import sys
from pathlib import Path

import torch

import signn_sj as sg
from signn_sj import cli
from signn_sj.training.loop import Trainer
from signn_sj.utils import distributed


def compute_results(checkpoint, graph):
    """Return the predictions, and the gradients of batches of many, three and one example."""
    model = sg.load_pretrained(checkpoint)
    trainer = Trainer(model, model.loader(graph))
    torch.manual_seed(0)
    context, examples = trainer.loader.draw()[0]
    gradients = []
    for count in (len(examples), 3, 1):
        trainer.step.compute_gradients(context, examples[:count])
        gradients.append(
            [0 * p.data if p.grad is None else p.grad.clone() for p in model.parameters()]
        )
    # A resumed run that has already finished is broadcast in this way.
    received = distributed.run_on_rank_zero(model.to_checkpoint)
    torch.testing.assert_close(received.weights, model.state_dict())
    return model.predict(graph), gradients


def write_results(directory):
    """Write this rank's `compute_results` for each checkpoint in `directory`."""
    directory = Path(directory)
    graphs = pickle.loads((directory / "graphs.pickle").read_bytes())
    with sg.distributed():
        results = {name: compute_results(directory / name, graph) for name, graph in graphs.items()}
    (directory / f"rank_{os.environ['RANK']}.pickle").write_bytes(pickle.dumps(results))
    thread_names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    assert not [name for name in thread_names if "gloo" in name]


def run_commands(log_path, commands_by_attempt):
    """Run the commands of this attempt. Rank 1 is killed in the third epoch of the second run."""
    rank = int(os.environ["RANK"])
    attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    run_epoch = Trainer.run_epoch

    def run_logged_epoch(self, epoch):
        if (attempt, command_index, epoch, rank) == (0, 1, 2, 1):
            os.kill(os.getpid(), signal.SIGKILL)
        loss = run_epoch(self, epoch)
        if rank == 0:
            with Path(log_path).open("a") as file:
                print(epoch, file=file)
        return loss

    Trainer.run_epoch = run_logged_epoch
    for command_index, arguments in enumerate(json.loads(commands_by_attempt)[attempt]):  # noqa: B007
        assert cli.main(arguments) == 0
        sys.stdout.flush()


if __name__ == "__main__":
    {"write_results": write_results, "run_commands": run_commands}[sys.argv[1]](*sys.argv[2:])
