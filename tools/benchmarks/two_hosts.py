"""Train under torchrun on two hosts, beside one process. It needs root and iproute2 on Linux.

The hosts are two network namespaces that a veth pair joins. Each has its own output directory and
cache. The table is saved as results/two_hosts.csv.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tools.experiments import records

ADDRESSES = ("10.0.0.1", "10.0.0.2")
INTERFACE = "veth0"
TIMEOUT = 900  # In seconds, for one training run.


def run_ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)


@contextmanager
def create_hosts() -> Iterator[list[str]]:
    """Yield the names of two connected namespaces, which have no other route."""
    names = [f"signn-{os.getpid()}-{rank}" for rank in range(2)]
    with ExitStack() as cleanup:
        for name in names:
            run_ip(f"netns add {name}")
            cleanup.callback(run_ip, f"netns delete {name}")
        run_ip(f"-n {names[0]} link add {INTERFACE} type veth peer {INTERFACE} netns {names[1]}")
        for name, address in zip(names, ADDRESSES, strict=True):
            run_ip(f"-n {name} address add {address}/24 dev {INTERFACE}")
            for interface in ("lo", INTERFACE):
                run_ip(f"-n {name} link set {interface} up")
        yield names


def train_model(arguments: list[str], hosts: list[str]) -> dict[str, float]:
    """Return the report of `signn train`, with one rank on each of `hosts`, or locally without any."""
    launchers = [
        f"ip netns exec {host} {sys.executable} -m torch.distributed.run --nnodes 2 "
        f"--node-rank {rank} --master-addr {ADDRESSES[0]} --local-addr {ADDRESSES[rank]}".split()
        for rank, host in enumerate(hosts)
    ]
    thread_count = max((os.cpu_count() or 1) // 2, 1)  # The hosts share the cores.
    with ExitStack() as cleanup:
        processes = []
        for launcher in launchers or [[sys.executable]]:
            directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            environment = {
                "GLOO_SOCKET_IFNAME": INTERFACE,
                "SIGNN_CACHE": str(directory / "cache"),
                "OMP_NUM_THREADS": str(thread_count),
            }
            command = [
                *launcher,
                "-m",
                "signn_sj",
                "train",
                *arguments,
                "--json",
                "--out",
                str(directory / "run"),
            ]
            process = subprocess.Popen(
                command, env=os.environ | environment, stdout=subprocess.PIPE
            )
            cleanup.enter_context(process)
            cleanup.callback(process.terminate)
            processes.append(process)
        outputs = [process.communicate(timeout=TIMEOUT)[0] for process in processes]
    if any(process.returncode for process in processes):
        raise SystemExit(f"Training failed with {[process.returncode for process in processes]}.")
    return json.loads(outputs[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="dblp")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    rows = [
        [f"Micro-F1 of `signn` on {args.dataset}", *(f"Seed {seed}" for seed in args.seeds), "Mean"]
    ]
    with create_hosts() as names:
        for label, hosts in {"Two hosts": names, "One process": []}.items():
            runs = ([args.dataset, "--model", "signn", "--seed", str(seed)] for seed in args.seeds)
            scores = [train_model(arguments, hosts)["micro_f1"] for arguments in runs]
            rows.append([label, *(f"{score:.1f}" for score in (*scores, statistics.mean(scores)))])
    records.report_table("two_hosts", rows)


if __name__ == "__main__":
    main()
