"""Each runtime as a generator of functions, one for each fair setting. The fastest is the one that counts."""

import itertools
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from peers.model import read_input, read_layers

Settings = Iterator[Callable[[], Any]]
CORES = len(os.sched_getaffinity(0))


def _jdarknet(folder: Path, precision: str, cfg: str) -> tuple[Any, ...]:
    import jax

    import jdarknet as jd

    data = np.load(folder / "data.npz")
    batch = data["x"].shape[1 if data["x"].ndim == 3 else 0]
    model = jd.load(folder / cfg, folder / "net.weights", overrides={"net.batch": batch, "net.precision": precision})
    return jax, jd, model, *jax.device_put((data["x"], data["truth"]))


def jdarknet(folder: Path, precision: str = "float32", cfg: str = "net.cfg") -> Settings:
    jax, jd, model, x, _ = _jdarknet(folder, precision, cfg)
    predict = jd.predictor(*model)
    del model

    def run() -> None:
        jax.block_until_ready(predict(x))

    yield run


def jdarknet_training(folder: Path, precision: str = "float32", cfg: str = "net.cfg") -> Settings:
    jax, jd, model, x, truth = _jdarknet(folder, precision, cfg)
    net = model[0].with_settings(learning_rate=1e-6)
    run, key = jd.start_training(net, *model[1:]), jax.random.key(0)
    del model

    def step() -> None:
        nonlocal run
        run = jax.block_until_ready(jd.train_step(net, run, x, truth, key)[0])

    yield step


def _torch_models(folder: Path, training: bool, device: str) -> Iterator[tuple[Any, Any]]:
    import torch

    from peers.pytorch import Darknet

    torch.backends.cudnn.benchmark = True
    model, x = Darknet(*read_layers(folder), training).to(device), torch.tensor(read_input(folder), device=device)
    # Channels last is the faster layout for training; for inference it depends on the network.
    for layout in (torch.channels_last, torch.contiguous_format)[: 1 if training else 2] if x.ndim == 4 else [None]:
        yield (model.to(memory_format=layout), x.contiguous(memory_format=layout)) if layout else (model, x)
        model = Darknet(*read_layers(folder), training).to(device)


def pytorch(folder: Path, device: str = "cpu", compiled: bool = False, precision: str = "float32") -> Settings:
    import torch

    for eager, x in itertools.islice(_torch_models(folder, False, device), 1 if compiled else 2):
        model = torch.compile(eager) if compiled else eager

        def run(model: Any = model, x: Any = x) -> Any:
            with torch.inference_mode(), torch.autocast(device, torch.bfloat16, precision == "bfloat16"):
                outputs = model(x)
            return [y.float().numpy() for y in outputs] if device == "cpu" else torch.cuda.synchronize()

        yield run


def pytorch_training(folder: Path, device: str = "cpu", compiled: bool = False, precision: str = "float32") -> Settings:
    """With a stand-in loss, the mean square of the outputs, which costs less than the real one."""
    import torch

    model, x = next(_torch_models(folder, True, device))
    optimizer = torch.optim.SGD(model.parameters(), 1e-6, 0.9, weight_decay=5e-4, fused=True)
    model = torch.compile(model) if compiled else model

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, precision == "bfloat16"):
            loss = sum(y.float().square().mean() for y in model(x))
        loss.backward()
        optimizer.step()
        loss.item()

    yield step


def write_plain_onnx(folder: Path) -> None:
    """PyTorch's export, which has nothing of ours in it."""
    import torch

    from peers.pytorch import Darknet

    warnings.simplefilter("ignore")
    model, x = Darknet(*read_layers(folder), training=False), torch.tensor(read_input(folder))
    torch.onnx.export(model, (x,), folder / "plain.onnx", input_names=["images"], opset_version=18, dynamo=False)


def onnxruntime(folder: Path, name: str = "plain.onnx") -> Settings:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session, x = onnxruntime.InferenceSession(folder / name, options, ["CPUExecutionProvider"]), read_input(folder)
    yield lambda: session.run(None, {"images": x})


def exported(folder: Path) -> Settings:
    """Our own ONNX file, which `jd.export` has checked, in ONNX Runtime."""
    session = next(onnxruntime(folder, "ours.onnx"))

    def run() -> None:
        session()

    yield run


def openvino(folder: Path) -> Settings:
    import sys

    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it would report its use
    import openvino

    options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": CORES}
    request, x = (
        openvino.Core().compile_model(folder / "plain.onnx", "CPU", options).create_infer_request(),
        read_input(folder),
    )
    yield lambda: request.infer([x], share_inputs=True, share_outputs=True).to_tuple()


def opencv(folder: Path) -> Settings:
    """OpenCV 4 through its Darknet importer where that can read the cfg, and through ONNX."""
    import cv2

    x, (layers, ends) = read_input(folder), read_layers(folder)
    detector = all(layers[index]["kind"] == "convolutional" for index in ends)
    del layers

    def runner(net: Any, names: list[str]) -> Callable[[], Any]:
        return lambda: (net.setInput(x), net.forward(names))[1]

    net = cv2.dnn.readNetFromONNX(str(folder / "plain.onnx"))
    yield runner(net, net.getUnconnectedOutLayersNames())
    if detector:
        net = cv2.dnn.readNetFromDarknet(str(folder / "net.cfg"), str(folder / "opencv.weights"))
        yield runner(
            net,
            [
                max((n for n in net.getLayerNames() if n.endswith(f"_{i}") and "permute" not in n), key=net.getLayerId)
                for i in ends
            ],
        )


def ncnn(folder: Path) -> Settings:
    import ncnn

    from peers.ncnn_model import write_ncnn

    names, images, net = write_ncnn(*read_layers(folder), folder), read_input(folder), ncnn.Net()
    net.opt.num_threads = CORES
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = False
    net.load_param(str(folder / "net.param"))
    net.load_model(str(folder / "net.bin"))

    def one(image: np.ndarray) -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            extractor.input("x", ncnn.Mat(image))
            return [np.array(extractor.extract(name)[1]) for name in names]

    yield lambda: [np.stack(ys) for ys in zip(*map(one, images))]
