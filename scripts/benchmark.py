"""Times jdarknet beside other runtimes, in turn, in one run, and checks that their outputs agree.

    python scripts/benchmark.py yolov4-tiny.cfg yolov4.cfg,size=416 yolov4-tiny.cfg,batch=8,train

A case is a cfg, then any of: size=N, batch=N, steps=N (of a recurrent net), train, int8. These add a runtime: jit
(ours inside a user's), compiled (torch.compile, for training), export (our ONNX file in ONNX Runtime). Peers run xnor
layers as float ones. With int8, each runtime's own tool quantizes the network, and outputs need not agree. Run it on an
idle Linux machine, with the "benchmark" extra; `taskset` limits the cores.
"""

import argparse
import importlib.metadata
import math
import os
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

from peers import runtimes
from peers.darknet import CDarknet
from peers.model import read_input, write_model
from peers.race import KEEP_MEMORY, Result, Runtime, in_own_process, median_time, race

ROUGH = "OpenVINO's default"  # it may be bfloat16, and so is not held to agree
INFERENCE = {
    "OpenCV": Runtime(runtimes.opencv),
    "ONNX Runtime": Runtime(runtimes.onnxruntime),
    "OpenVINO": Runtime(runtimes.openvino),
    "ncnn": Runtime(runtimes.ncnn),
    "PyTorch": Runtime(runtimes.pytorch),
    ROUGH: Runtime(runtimes.openvino, {"precision": None}),
}
INT8 = {
    "OpenVINO, int8": Runtime(runtimes.openvino, {"name": "{}.xml"}),
    "ONNX Runtime, int8": Runtime(runtimes.onnxruntime, {"prefix": "int8_"}),
}
# Each runtime reads these when it starts. ONNX Runtime and ncnn have no such setting.
AVX2 = {
    "JDARKNET_LANES": "8",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
AGREEMENT = 2e-3  # of the largest output; random weights magnify rounding


def ceiling() -> float:
    """FLOP/s of a large matrix product."""
    import jax

    matrix, product = jax.numpy.ones((2048, 2048)), jax.jit(jax.numpy.dot)
    return 2 * 2048**3 / min(median_time(lambda: product(matrix, matrix).block_until_ready(), 0.2) for _ in range(4))


def run_case(case: str, arguments: argparse.Namespace, folder: Path) -> dict[str, Any]:
    import jdarknet as jd

    cfg, *words = case.split(",")
    options = {name: int(value or 1) for name, _, value in (word.partition("=") for word in words)}
    overrides = dict.fromkeys(("net.width", "net.height"), options["size"]) if "size" in options else {}
    overrides |= {"net.time_steps": options["steps"]} if "steps" in options else {}
    net, batch = jd.load_cfg(cfg, overrides), options.get("batch", 1)
    binary = any(getattr(layer, "xnor", False) for layer in net.layers)
    model = write_model(Path(cfg), overrides | ({"convolutional.xnor": 0} if binary else {}), batch, folder)
    ours, peers = {"jdarknet": Runtime(runtimes.jdarknet)}, {name: INFERENCE[name] for name in arguments.peers}
    if "train" in options:
        ours, peers = {"jdarknet": Runtime(runtimes.jdarknet_training)}, {"PyTorch": Runtime(runtimes.pytorch_training)}
        if "compiled" in options:
            peers["torch.compile"] = Runtime(runtimes.pytorch_training, {"compiled": True})
    elif net.is_recurrent:
        peers = {"PyTorch": Runtime(runtimes.pytorch)}
    else:
        in_own_process(runtimes.write_plain_onnx, folder)
    if "ncnn" in peers:
        try:
            in_own_process(runtimes.write_ncnn, folder)
        except jd.DarknetError as error:
            print(f"{cfg}: {error}", file=sys.stderr)
            del peers["ncnn"]
    if binary:
        jd.save_cfg(net, folder / "xnor.cfg")
        ours = {
            "jdarknet": ours["jdarknet"]._replace(options={"cfg": "xnor.cfg"}),
            "jdarknet, float layers": ours["jdarknet"],
        }
    if "int8" in options:
        floats, images = jd.load(folder / "net.cfg", folder / "net.weights"), read_input(folder).transpose(0, 2, 3, 1)
        jd.save_packed(*jd.quantize(*floats, list(images), harm=math.inf), folder / "net.packed")
        in_own_process(runtimes.write_int8_peers, folder)
        ours = {"jdarknet": Runtime(runtimes.jdarknet, {"weights": "net.packed"}), "jdarknet, floats": ours["jdarknet"]}
        peers = INT8 | peers
    if "jit" in options:
        own_step, own_jit = Runtime(runtimes.jdarknet_own_step), Runtime(runtimes.jdarknet, {"own_jit": True})
        ours["in a user's jit"] = own_step if "train" in options else own_jit
    if "export" in options:
        jd.export(*jd.load(folder / "net.cfg", folder / "net.weights"), folder / "our_plain.onnx")
        ours["our export"] = Runtime(runtimes.exported)
    if arguments.other_python:
        ours["jdarknet, other JAX"] = ours["jdarknet"]._replace(python=arguments.other_python)
    with_c = arguments.darknet and batch == 1 and not net.is_recurrent and "train" not in options
    results = race(
        ours | peers,
        folder,
        model["expected"],
        arguments.rounds,
        CDarknet(arguments.darknet, folder) if with_c else None,
    )
    name = (
        f"{Path(cfg).stem} {model['size'][0]}"
        + (f", batch {batch}" if batch > 1 else "")
        + (", int8" if "int8" in options else "")
        + (", training" if "train" in options else "")
    )
    flops = model["flops"] * (3 if "train" in options else 1)
    return {"case": name, "flops": int(flops), "results": results}


def report(row: dict[str, Any], peak: float) -> bool:
    """Prints one case, and returns whether every peer agreed with us."""
    ours, agreed = row["results"]["jdarknet"], True
    if isinstance(ours, str):
        raise SystemExit(f"{row['case']}: jdarknet failed: {ours}")
    print(f"\n{row['case']}\n  {'':24}{'ms':>9}{'/ ours':>8}{'ceiling':>9}{'peak MB':>9}{'first s':>9}{'differs':>9}")
    for name, result in row["results"].items():
        if isinstance(result, str):
            print(f"  {name:24}cannot run it: {result}")
            continue
        extras = (
            "" if value is None else f"{value:{form}}"
            for value, form in zip((result.memory, result.first, result.error), (".0f", ".1f", ".0e"))
        )
        wrong = name not in (ROUGH, *INT8) and not (result.error or 0) <= AGREEMENT
        agreed &= not wrong
        print(
            f"  {name:24}{1000 * result.seconds:9.2f}{result.ratio:8.2f}"
            f"{row['flops'] / result.seconds / peak:9.0%}"
            f"{''.join(f'{text:>9}' for text in extras)}{'  DISAGREES' * wrong}",
            flush=True,
        )
    return agreed


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.5 + 0.32 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for name, marker in zip([*INFERENCE, "C Darknet"], "osD^v+x"):
        points = [(result.ratio, row["case"]) for row in rows if isinstance(result := row["results"].get(name), Result)]
        axes.scatter(
            [ratio for ratio, _ in points],
            [[row["case"] for row in rows].index(case) for _, case in points],
            marker=marker,
            label=name,
        )
    axes.axvline(1, color="black")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(rows)), [row["case"] for row in rows])
    axes.set(xlabel="peer's time / jdarknet's: left of the line, jdarknet loses", ylim=(len(rows) - 0.5, -0.5))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=4, fontsize="small")
    figure.savefig(path, dpi=90)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--peers", nargs="*", default=list(INFERENCE), choices=INFERENCE)
    parser.add_argument("--darknet", type=Path, help="a ready binary of AlexeyAB's fork")
    parser.add_argument("--other-python", help="an interpreter with jdarknet and another JAX, to time beside this one")
    parser.add_argument("--avx2", action="store_true", help="hold jdarknet, OpenVINO and PyTorch to 8 lanes")
    parser.add_argument("--keep-memory", action="store_true", help="call jd.keep_freed_memory() for every runtime")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    os.environ.update((AVX2 if arguments.avx2 else {}) | ({KEEP_MEMORY: "1"} if arguments.keep_memory else {}))
    peak, rows, agreed = ceiling(), [], True
    print(
        f"{runtimes.CORES} cores, JAX {importlib.metadata.version('jax')}, matrix products at {peak / 1e9:.0f} GFLOP/s"
    )
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(run_case(case, arguments, Path(folder)))
        agreed &= report(rows[-1], peak)
    if arguments.chart:
        draw(rows, arguments.chart)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
