"""Times jdarknet beside other runtimes, in turn, in one run, and checks that their outputs agree.

    python scripts/benchmark.py yolov4-tiny.cfg yolov4.cfg,size=416 yolov4-tiny.cfg,batch=8,train

A case is a cfg, then any of: size=N, batch=N, steps=N (of a recurrent net), train, export (also time our ONNX file in
ONNX Runtime). Peers run xnor layers as float ones. Run it on an idle Linux machine, with the "benchmark" extra.
"""

import argparse
import importlib.metadata
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

from peers import runtimes
from peers.darknet import CDarknet
from peers.model import write_model
from peers.race import Result, Runtime, in_own_process, median_time, race

INFERENCE = {
    "OpenCV": runtimes.opencv,
    "ONNX Runtime": runtimes.onnxruntime,
    "OpenVINO": runtimes.openvino,
    "ncnn": runtimes.ncnn,
    "PyTorch": runtimes.pytorch,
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
    ours, peers = {"jdarknet": Runtime(runtimes.jdarknet)}, {name: Runtime(INFERENCE[name]) for name in arguments.peers}
    if "train" in options:
        ours, peers = {"jdarknet": Runtime(runtimes.jdarknet_training)}, {"PyTorch": Runtime(runtimes.pytorch_training)}
    elif net.is_recurrent:
        peers = {"PyTorch": Runtime(runtimes.pytorch)}
    else:
        in_own_process(runtimes.write_plain_onnx, folder)
    if binary:
        jd.save_cfg(net, folder / "xnor.cfg")
        ours = {
            "jdarknet": ours["jdarknet"]._replace(options={"cfg": "xnor.cfg"}),
            "jdarknet, float layers": ours["jdarknet"],
        }
    if "export" in options:
        jd.export(*jd.load(folder / "net.cfg", folder / "net.weights"), folder / "ours.onnx")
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
        wrong = not (result.error or 0) <= AGREEMENT
        agreed &= not wrong
        print(
            f"  {name:24}{1000 * result.seconds:9.2f}{result.seconds / ours.seconds:8.2f}"
            f"{row['flops'] / result.seconds / peak:9.0%}"
            f"{''.join(f'{text:>9}' for text in extras)}{'  DISAGREES' * wrong}",
            flush=True,
        )
    return agreed


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.5 + 0.32 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for name, marker in zip([*INFERENCE, "C Darknet"], "osD^vx"):
        points = [
            (result.seconds / row["results"]["jdarknet"].seconds, row["case"])
            for row in rows
            if isinstance(result := row["results"].get(name), Result)
        ]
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
    figure.legend(loc="outside upper center", ncols=6, fontsize="small")
    figure.savefig(path, dpi=90)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--peers", nargs="*", default=list(INFERENCE), choices=INFERENCE)
    parser.add_argument("--darknet", type=Path, help="a ready binary of AlexeyAB's fork")
    parser.add_argument("--other-python", help="an interpreter with jdarknet and another JAX, to time beside this one")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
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
