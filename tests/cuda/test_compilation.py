"""What NVRTC makes of the kernels that typical calls launch. It needs no GPU."""

import re
import subprocess

import pytest
import torch

from signn_sj.engine.snapshot.neurons import run_fused
from signn_sj.nn import BLIFNode, EventLayer
from signn_sj.ops import blif, cuda, messages, messages_cupy
from signn_sj.ops.rows import Rows

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="needs the nvrtc extra")
pytestmark = pytest.mark.slow
WIDTH = 128
NODE_COUNTS = {"few nodes": 4, "many nodes": 4096}


@pytest.fixture
def launches(host, monkeypatch):
    """Each kernel's variant and compiler options. The kernels do not run."""
    recorded = {}

    def record(variant, is_present, device_index):
        recorded[variant.get_options(is_present), variant.file] = variant
        return lambda *args, stream: None

    monkeypatch.setattr(cuda, "compile_kernel", record)
    return recorded


def compile_cubin(options, file, architecture="sm_90"):
    """The cubin, after checking that no kernel in it spills or adds atomically."""
    _, program = nvrtc.nvrtcCreateProgram(cuda.read_source(file).encode(), b"kernel.cu", 0, [], [])
    # CuPy always adds -ftz.
    options = (*options, f"-arch={architecture}", "-ftz=true", "--ptxas-options=-v", "--no-cache")
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(str.encode, options)])

    def read_output(name):
        buffer = bytes(getattr(nvrtc, f"nvrtcGet{name}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{name}")(program, buffer)
        return buffer

    log = read_output("ProgramLog").decode()
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    memory = re.findall(
        r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads", log
    )
    assert set(memory) == {("0", "0", "0")}, (options, log)
    assert not re.search(rb"\b(atom|red)\.", read_output("PTX"))
    return read_output("CUBIN")


def run_neuron(dtype, node_count, is_fused=False):
    node = BLIFNode(WIDTH, step_mode="m")
    if not is_fused:
        return node(torch.ones(40, node_count, WIDTH, dtype=dtype, requires_grad=True))
    rows = Rows.of_lengths(torch.full((node_count,), 2))
    z = torch.ones(rows.count, 2 * WIDTH, dtype=dtype, requires_grad=True)
    elapsed = node.elapsed(torch.ones(rows.count), WIDTH)
    out, _ = blif.run_packed(z, (0.0, 1.0), node.dynamics(WIDTH), rows, "cupy", elapsed, 0.3, False)
    return out


@pytest.mark.parametrize("node_count", NODE_COUNTS.values(), ids=NODE_COUNTS)
@pytest.mark.parametrize(("is_fused", "limit"), [(False, 80), (True, 110)])
def test_the_backward_kernels_instructions_per_element(
    launches, tmp_path, node_count, is_fused, limit
):
    disassembler = pytest.importorskip("triton").knobs.nvidia.nvdisasm.path
    run_neuron(torch.float32, node_count, is_fused).sum().backward()
    key, variant = launches.popitem()
    assert variant.name == "blif_backward"
    (tmp_path / "kernel.cubin").write_bytes(compile_cubin(*key))
    listing = subprocess.check_output([disassembler, "-c", tmp_path / "kernel.cubin"], text=True)
    instructions = re.findall(r"/\*[0-9a-f]{4,}\*/ +(?! |NOP)", listing)
    per_element = len(instructions) / (variant.vec * variant.tile.span)
    print(f"{per_element:.0f} instructions per element")
    assert 20 < per_element <= limit


@pytest.mark.parametrize(
    ("architecture", "dtype"),
    [
        ("sm_75", torch.float32),
        *(
            ("sm_90", dtype)
            for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
        ),
    ],
    ids=str,
)
def test_no_kernel_spills(launches, graph, monkeypatch, architecture, dtype):
    for node_count in NODE_COUNTS.values():
        node = BLIFNode(WIDTH, step_mode="m")
        rows = Rows.of_lengths(torch.full((node_count,), 2))
        z = torch.ones(rows.count, 2 * WIDTH, dtype=dtype, requires_grad=True)
        outputs = [
            run_neuron(dtype, node_count),
            run_fused(node, z, WIDTH, rows, None, 0.3, False)[0],
        ]
        if dtype in (torch.float32, torch.float64):
            layer = EventLayer(2 * WIDTH, torch.ones(WIDTH), node).to(dtype)
            outputs.append(layer(z, z[:, 0].detach(), rows, keep_state=False).trace)
        sum(output.sum() for output in outputs).backward()
    monkeypatch.setattr(messages_cupy, "MIN_SEGMENTS", 1)
    rows = Rows(graph.adjacency.born, range(graph.num_snapshots))
    x = torch.ones(rows.count, WIDTH, dtype=dtype, requires_grad=True)
    messages.aggregate(
        x, graph.adjacency.messages, rows, rows, torch.ones(rows.count, 4)
    ).sum().backward()
    assert {"blif", "messages"} <= {file for _, file in launches}
    for key in launches:
        compile_cubin(*key, architecture)
