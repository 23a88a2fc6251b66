"""Commands that were run through the C programs, their inputs, and the parts of their output that wrappers parse."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import av
import jax
import numpy as np
from PIL import Image

import jdarknet as jd
from tests.projects import lines

RECORDS = Path(__file__).parent / "reference/commands.json"

_STEM = "[convolutional] filters=4 size=3 stride=4 pad=1 batch_normalize=1 activation=leaky"
CFGS = {
    "yolo": f"""[net] batch=1 width=32 height=32 channels=3 {_STEM} [maxpool] size=2 stride=2
        [convolutional] filters=16 size=1 stride=1 activation=linear
        [yolo] mask=0,1 anchors=8,8,16,12 num=2 classes=3 nms_kind=greedynms""",
    "old": f"""[net] batch=1 width=32 height=32 channels=3 {_STEM} [maxpool] size=2 stride=2
        [convolutional] filters=16 size=1 stride=1 activation=linear
        [yolo] mask=0,1 anchors=8,8,16,12 num=2 classes=3""",
    "cls": f"""[net] batch=1 width=40 height=40 channels=3 {_STEM}
        [convolutional] filters=6 size=3 stride=2 pad=1 activation=linear [avgpool] [softmax]""",
    "flat": f"""[net] batch=1 width=8 height=8 channels=3 {_STEM}
        [connected] output=5 batch_normalize=1 activation=leaky [connected] output=3 activation=linear""",
    "text": """[net] batch=1 inputs=256 time_steps=1 [lstm] output=4
        [connected] output=256 activation=linear [softmax]""",
}
CLASSES = "ant bee cow dog elk fox".split()  # noqa: SIM905
_SIZES = (48, 64), (64, 48), (48, 64), (48, 64)


class Run(NamedTuple):
    command: str
    fork: str = "alexeyab"
    stdin: str = ""
    files: str = ""  # that it writes


YOLO, CLS, PATHS = "yolo.data yolo.cfg yolo.weights", "cls.data cls.cfg cls.weights", "ant0.png\nbee1.png\n"
PLAIN_NMS = Run("detector test yolo.data old.cfg yolo.weights ant0.png -dont_show -out r.json", files="r.json")
RUNS = [
    Run(f"detector test {YOLO} -dont_show -ext_output -out r.json -thresh .4", stdin=PATHS, files="r.json"),
    Run("detector test hidden.data yolo.cfg yolo.weights ant0.png -dont_show -out r.json -thresh .4", files="r.json"),
    PLAIN_NMS,
    Run(f"detector recall {YOLO}"),
    Run(
        f"detector demo {YOLO} in.avi -dont_show -ext_output -thresh .5 -avgframes 3 -json_file_output r.json",
        files="r.json",
    ),
    Run(f"classifier predict {CLS} -t 3", stdin=PATHS),
    Run("classify cls.cfg cls.weights ant0.png"),
    *(Run(f"classifier {name} {CLS}") for name in ("valid", "valid10")),
    *(Run(f"classifier {name} cls.data pooled.cfg cls.weights") for name in ("validfull", "validmulti")),
    Run("classifier validmulti cls.data cls.cfg cls_old.weights", "pjreddie"),
    Run("classifier validcrop many.data cls.cfg cls.weights"),
    Run("rnn valid text.cfg text_old.weights -seed So", "pjreddie", stdin="ft!"),
    Run("rnn valid text.cfg text_old.weights", "pjreddie", stdin="to be,\nor not"),
    *(Run(f"ops {name}.cfg") for name in ("yolo", "flat")),
    Run("ops text.cfg", "pjreddie"),
    Run("average yolo.cfg out.weights yolo.weights old.weights yolo.weights", files="out.weights"),
    *(
        Run(f"{tool} flat.cfg flat.weights out.weights", files="out.weights")
        for tool in ("normalize", "rescale", "rgbgr")
    ),
    Run("denormalize flat.cfg flat_old.weights out.weights", "pjreddie", files="out.weights"),
]


def _write_weights(cfg, path, dialect, seed):
    net, random = jd.load_cfg(cfg, dialect=dialect), np.random.RandomState(seed)
    params, state = jax.device_get(jd.init(net, jax.random.key(0)))
    for layer in params:
        for tree in params[layer], state.get(layer, {}):
            for name in sorted(tree):
                values = (
                    random.uniform(0.5, 1.5, tree[name].shape)
                    if "variance" in name
                    else random.normal(0, 0.6, tree[name].shape)
                )
                tree[name] = np.float32(values)
    jd.save_weights(net, params, state, path)


def _picture(random, size):
    return np.asarray(
        Image.fromarray(random.randint(0, 256, (4, 4, 3), np.uint8)).resize(size[::-1], Image.Resampling.NEAREST)
    )


def write_inputs(folder):
    """They hold no JPEG, as decoders differ."""
    for seed, (name, text) in enumerate(CFGS.items()):
        (folder / f"{name}.cfg").write_text(lines(text))
        _write_weights(folder / f"{name}.cfg", folder / f"{name}.weights", "alexeyab", seed)
        if name != "yolo":
            _write_weights(folder / f"{name}.cfg", folder / f"{name}_old.weights", "pjreddie", seed)
    random, images = np.random.RandomState(0), []
    for index in range(24):
        images.append(f"{CLASSES[index % 6]}{index}.png")
        Image.fromarray(_picture(random, _SIZES[index % 4])).save(folder / images[-1])
        boxes = np.hstack([random.uniform(0.4, 0.6, (3, 2)), random.uniform((0.1, 0.6), (0.4, 0.8), (3, 2))])
        (folder / images[-1]).with_suffix(".txt").write_text(
            "".join(f"1 {x:f} {y:f} {w:f} {h:f}\n" for x, y, w, h in boxes)
        )
    with av.open(str(folder / "in.avi"), "w") as container:
        stream = container.add_stream("ffv1", 25, width=32, height=32, pix_fmt="bgr0")
        for _ in range(8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(_picture(random, (32, 32)), "rgb24")))
        container.mux(stream.encode())
    (folder / "pooled.cfg").write_text(lines(CFGS["cls"].removesuffix("[softmax]")))  # AlexeyAB's cannot resize one
    classifier = "classes=6 labels=cls.list names=cls.list top=3"
    texts = {
        "images.list": " ".join(images),
        "few.list": " ".join(images[:4]),
        "many.list": " ".join((images * 84)[:2000]),
        "yolo.list": "disc square triangle",
        "hidden.list": "dont_show_disc square triangle",
        "cls.list": " ".join(CLASSES),
        "yolo.data": "classes=3 names=yolo.list valid=few.list",
        "hidden.data": "classes=3 names=hidden.list",
        "cls.data": f"{classifier} valid=images.list",
        "many.data": f"{classifier} valid=many.list",
        "cfg/imagenet1k.data": classifier,
    }
    (folder / "cfg").mkdir()
    for name, text in texts.items():
        (folder / name).write_text(lines(text))


_PARSED = re.compile(
    r"^Enter Image Path|Predicted in|^\w+: \d+%|^\w+: \d\.\d+$|^\d+: top 1|RPs/Img|Perplexity|^Floating|Objects:|^FPS:"
)
_TIME = re.compile(r"[\d.]+(?= milli-seconds| seconds)|(?<=FPS:)[\d.]+")


def parsed(output):
    return [_TIME.sub("T", line).removeprefix("\033[H\033[J") for line in output.split("\n") if _PARSED.search(line)]


def layout(text):
    """The kinds of line in a JSON file, with no names or numbers."""
    return sorted(set(re.sub(r'-?\d+|(?<="name":)"\w+"', "0", text).strip().split("\n")))


def contents(path):
    """JSON as it is; weights as their header and their floats."""
    if path.suffix == ".json":
        return json.loads(path.read_text())
    data = path.read_bytes()
    return {"header": data[:20].hex(), "floats": [float(f"{x:.7g}") for x in np.frombuffer(data[20:], "<f4")]}


def through_opencv(dnn, folder):
    """What a script gets from `cv2.dnn`, or from its stand-in, as lists."""
    import cv2

    region = CFGS["old"].replace("[yolo] mask=0,1 anchors=8,8,16,12", "[region] softmax=1 thresh=.3 anchors=1,1,2,1.5")
    (folder / "region.cfg").write_text(lines(region))
    frames, results = [cv2.imread(str(folder / name)) for name in ("ant0.png", "bee1.png")], {}
    (folder / "keys.cfg").write_text(lines(f"{CFGS['old']} thresh=.01 nms_threshold=.2"))
    for cfg, weights, count in ("yolo", "yolo", 1), ("keys", "yolo", 1), ("region", "yolo", 2), ("cls", "cls", 2):
        net = dnn.readNet(str(folder / f"{weights}.weights"), str(folder / f"{cfg}.cfg"))
        net.setInput(cv2.dnn.blobFromImages(frames[:count], 1, (32, 24), swapRB=True), "", 1 / 255, (9, 5))
        (output,) = net.forward(np.array(net.getLayerNames())[net.getUnconnectedOutLayers() - 1])
        results[f"{cfg} forward"] = [output]
    for across, overlap in (False, 0), (False, 0.4), (True, 0.2):
        model = dnn.DetectionModel(dnn.readNetFromDarknet(str(folder / "yolo.cfg"), str(folder / "yolo.weights")))
        model.setInputParams(scale=1 / 255)
        model.setInputSize(width=40, height=32)
        model.setInputSwapRB(True)
        model.setNmsAcrossClasses(across)
        results[f"detect {across} {overlap}"] = model.detect(frames[0], 0.5, overlap)
    return {name: [np.round(array.tolist(), 6).tolist() for array in arrays] for name, arrays in results.items()}
