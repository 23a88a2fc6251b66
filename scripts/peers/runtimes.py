"""Each runtime as a generator of functions, one for each fair setting. The fastest is the one that counts."""

import concurrent.futures
import itertools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from peers.model import read_input, read_layers

Settings = Iterator[Callable[[], Any]]
CORES = len(os.sched_getaffinity(0))
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it would report its use


def _jdarknet(folder: Path, precision: str, cfg: str, weights: str = "net.weights") -> tuple[Any, ...]:
    import jax

    import jdarknet as jd

    data = np.load(folder / "data.npz")
    batch = data["x"].shape[1 if data["x"].ndim == 3 else 0]
    model = jd.load(folder / cfg, folder / weights, overrides={"net.batch": batch, "net.precision": precision})
    return jax, jd, model, *jax.device_put((data["x"], data["truth"]))


def jdarknet(
    folder: Path, precision: str = "float32", cfg: str = "net.cfg", own_jit: bool = False, weights: str = "net.weights"
) -> Settings:
    jax, jd, model, x, _ = _jdarknet(folder, precision, cfg, weights)
    predict = jax.jit(jd.predictor(*model)) if own_jit else jd.predictor(*model)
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


def jdarknet_own_step(folder: Path, cfg: str = "net.cfg") -> Settings:
    """A user's own `jit` around `jd.loss` and optax."""
    import optax

    jax, jd, (net, params, state), x, truth = _jdarknet(folder, "float32", cfg)
    tx, key = optax.chain(optax.add_decayed_weights(5e-4), optax.sgd(1e-6, 0.9)), jax.random.key(0)

    def update(params: Any, state: Any, opt_state: Any, *batch: Any) -> tuple[Any, ...]:
        grads, state = jax.grad(jd.loss, argnums=1, has_aux=True)(net, params, state, *batch)
        updates, opt_state = tx.update(grads, opt_state, params)
        return optax.apply_updates(params, updates), state, opt_state

    trees, compiled = (params, state, tx.init(params)), jax.jit(update, donate_argnums=(0, 1, 2))
    del params, state

    def step() -> None:
        nonlocal trees
        trees = jax.block_until_ready(compiled(*trees, x, truth, key))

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
    for name, images in {"plain.onnx": x, "single.onnx": x[:1]}.items() if len(x) > 1 else [("plain.onnx", x)]:
        torch.onnx.export(model, (images,), folder / name, input_names=["images"], opset_version=18, dynamo=False)


def write_int8_peers(folder: Path) -> None:
    """PyTorch's export, as each runtime's own tool quantizes it by default."""
    import nncf
    import openvino
    from onnxruntime import quantization

    class Once(quantization.CalibrationDataReader):
        def __init__(self, images: np.ndarray) -> None:
            self.left = [{"images": images}]

        def get_next(self) -> Any:
            return self.left.pop() if self.left else None

    x = read_input(folder)
    for stem, images in {"plain": x, "single": x[:1]}.items() if len(x) > 1 else [("plain", x)]:
        source = folder / f"{stem}.onnx"
        model = nncf.quantize(openvino.Core().read_model(source), nncf.Dataset([images]), subset_size=1)
        openvino.save_model(model, folder / f"{stem}.xml", compress_to_fp16=False)
        options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(source, folder / f"int8_{stem}.onnx", Once(images), **options)


def onnxruntime(folder: Path, prefix: str = "") -> Settings:
    import onnxruntime

    def session(name: str, threads: int) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        return onnxruntime.InferenceSession(folder / name, options, ["CPUExecutionProvider"])

    whole, x = session(f"{prefix}plain.onnx", CORES), read_input(folder)
    yield lambda: whole.run(None, {"images": x})
    if len(x) > 1:  # for throughput, one image a core
        single, pool = session(f"{prefix}single.onnx", 1), concurrent.futures.ThreadPoolExecutor(CORES)

        def run() -> None:
            list(pool.map(lambda image: single.run(None, {"images": image[None]}), x))

        yield run


def exported(folder: Path) -> Settings:
    """Our own ONNX file, which `jd.export` has checked, in ONNX Runtime."""
    session = next(onnxruntime(folder, "our_"))

    def run() -> None:
        session()

    yield run


def openvino(folder: Path, precision: str | None = "f32", name: str = "{}.onnx") -> Settings:
    """Without a precision it chooses its own, which is bfloat16 where the processor has that."""
    import openvino

    def compiled(stem: str, hint: str) -> Any:
        options = {"PERFORMANCE_HINT": hint, "INFERENCE_NUM_THREADS": CORES}
        options |= {"INFERENCE_PRECISION_HINT": precision} if precision else {}
        return openvino.Core().compile_model(folder / name.format(stem), "CPU", options)

    request, x = compiled("plain", "LATENCY").create_infer_request(), read_input(folder)
    yield lambda: request.infer([x], share_inputs=True, share_outputs=True).to_tuple()
    if len(x) > 1:
        queue = openvino.AsyncInferQueue(compiled("single", "THROUGHPUT"))

        def run() -> None:
            for image in x:
                queue.start_async([image[None]], share_inputs=True)
            queue.wait_all()

        yield run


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


def write_ncnn(folder: Path) -> None:
    """By the route of `jd.export`, but stopping before the heads."""
    import jdarknet as jd
    from jdarknet.exporting.writers import WRITERS, Source
    from jdarknet.network.predictor import inference

    net, params, state = jd.load(folder / "net.cfg", folder / "net.weights")
    ends = read_layers(folder)[1]
    forward = inference(net, params, state, layers=ends)

    def maps(planes: Any) -> list[Any]:
        return [y.transpose(0, 3, 1, 2) if y.ndim == 4 else y for y in forward(planes.transpose(0, 2, 3, 1))]

    with jd.ops.lowering_for("export"):
        text, arrays = WRITERS["ncnn"](Source(maps, read_input(folder).shape[1:], [f"y{end}" for end in ends], {}))
    (folder / "net.param").write_bytes(text)
    (folder / "net.bin").write_bytes(arrays)


def ncnn(folder: Path) -> Settings:
    import ncnn

    images, net = read_input(folder), ncnn.Net()
    net.opt.num_threads = CORES
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = False
    net.load_param(str(folder / "net.param"))
    net.load_model(str(folder / "net.bin"))
    names = net.output_names()

    def one(image: np.ndarray) -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            extractor.input("images", ncnn.Mat(image))
            return [np.array(extractor.extract(name)[1]) for name in names]

    yield lambda: [np.stack(ys) for ys in zip(*map(one, images))]
