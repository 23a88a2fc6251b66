"""Every command: its function, arguments and flags."""

from typing import NamedTuple

from jdarknet.cli.flags import DETECTING, IMAGE_TRAINING, PLAYING, TESTING, TRAINING


class Command(NamedTuple):
    function: str  # module.name, in this package
    arguments: str
    flags: str
    summary: str

    @property
    def trains(self) -> bool:
        return self.function in (
            "training.detector",
            "training.classifier",
            "training.rnn",
            "sweep.sweep",
            "project.demo",
        )


COMMANDS = {
    "demo": Command("project.demo", "", "out", "draw a small data set, train a detector on it, and show the result"),
    "new": Command(
        "project.new", "FOLDER [CFG] [WEIGHTS]", "out names width height", "set up training for a folder of images"
    ),
    "models": Command("published.models", "", "", "list the published models whose names stand for CFG WEIGHTS"),
    "check": Command("training.check", "DATA CFG", "show_imgs", "report every problem with a data set and a cfg"),
    "detect": Command(
        "detector.detect", "CFG WEIGHTS [IMAGE]", f"{TESTING} names", "detector test, with no .data file"
    ),
    "classify": Command(
        "classifier.classify", "CFG WEIGHTS [IMAGE]", "t names", "classifier predict, with no .data file"
    ),
    "detector train": Command(
        "training.detector", "DATA CFG [WEIGHTS]", f"map iou_thresh {IMAGE_TRAINING}", "train a detector"
    ),
    "detector test": Command(
        "detector.test",
        "DATA CFG WEIGHTS [IMAGE]",
        TESTING,
        "find objects in an image, a folder, or paths on standard input",
    ),
    "detector demo": Command(
        "video.detector",
        "DATA CFG WEIGHTS [VIDEO]",
        f"{DETECTING} {PLAYING} json_file_output json_port dontdraw_bbox avgframes",
        "find objects in a video",
    ),
    "detector map": Command(
        "evaluation.mean_average_precision",
        "DATA CFG WEIGHTS",
        "iou_thresh points thresh letter_box report runtime",
        "measure mean average precision",
    ),
    "detector valid": Command(
        "evaluation.valid", "DATA CFG WEIGHTS", "out letter_box", "write COCO or VOC result files"
    ),
    "detector recall": Command(
        "evaluation.recall", "DATA CFG WEIGHTS", "", "measure how many objects get a box, whatever its class"
    ),
    "detector calc_anchors": Command(
        "evaluation.calc_anchors", "DATA", "num_of_clusters width height", "fit anchors to the training boxes"
    ),
    "classifier train": Command(
        "training.classifier", "DATA CFG [WEIGHTS]", f"topk {IMAGE_TRAINING}", "train a classifier"
    ),
    "classifier valid": Command(
        "classifier.valid", "DATA CFG WEIGHTS", "t report runtime", "measure top-1 and top-k accuracy"
    ),
    "classifier valid10": Command("classifier.valid10", "DATA CFG WEIGHTS", "t report", "the same, over ten crops"),
    "classifier validmulti": Command(
        "classifier.validmulti", "DATA CFG WEIGHTS", "t report", "the same, over several sizes and their mirror images"
    ),
    "classifier validfull": Command(
        "classifier.validfull", "DATA CFG WEIGHTS", "t report", "the same, of whole images in their own shapes"
    ),
    "classifier validcrop": Command(
        "classifier.validcrop", "DATA CFG WEIGHTS", "t report", "the same, of stretched images"
    ),
    "classifier demo": Command(
        "video.classifier", "DATA CFG WEIGHTS [VIDEO]", f"t {PLAYING}", "classify the frames of a video"
    ),
    "classifier predict": Command(
        "classifier.predict", "DATA CFG WEIGHTS [IMAGE]", "t", "classify an image, a folder, or paths on standard input"
    ),
    "rnn train": Command("training.rnn", "CFG [WEIGHTS]", f"file {TRAINING}", "train a text model"),
    "rnn generate": Command("rnn.generate", "CFG WEIGHTS", "len seed temp", "sample text"),
    "rnn valid": Command("rnn.valid", "CFG WEIGHTS", "seed", "measure the perplexity of the text on standard input"),
    "sweep": Command(
        "sweep.sweep",
        "DATA CFG [WEIGHTS]",
        "grid seeds out clear weights_cfg teacher teacher_cfg gpus mAP_epochs cache_mb holdout",
        "train a grid of overrides and seeds; DATA is the text for a text model",
    ),
    "summary": Command("model.summary", "CFG", "", "list the layers, their shapes and BFLOPs"),
    "ops": Command("model.operations", "CFG", "", "count the multiplications and additions"),
    "speed": Command("speed.speed", "CFG [N]", "benchmark_layers", "time N forward passes, by default 1000"),
    "partial": Command("weights.partial", "CFG WEIGHTS OUT N", "", "keep the first N layers, as a backbone"),
    "average": Command("weights.average", "CFG OUT FILES...", "", "average several weights files"),
    "denormalize": Command("weights.denormalize", "CFG WEIGHTS OUT", "", "fold batch norm into the weights"),
    "normalize": Command("weights.normalize", "CFG WEIGHTS OUT", "", "add batch norm, to train further"),
    "rescale": Command("weights.rescale", "CFG WEIGHTS OUT", "", "take inputs from 0 to 1, in place of -1 to 1"),
    "rgbgr": Command("weights.rgbgr", "CFG WEIGHTS OUT", "", "swap the red and blue of the input"),
    "export": Command(
        "model.export", "CFG WEIGHTS OUT", "nms thresh names half", "write OUT.onnx, .param, .tflite or .stablehlo"
    ),
    "pack": Command(
        "model.pack", "CFG WEIGHTS OUT", "", "store each binary weight as a bit, and each int8 one as a byte"
    ),
    "quantize": Command(
        "quantize.quantize", "DATA CFG WEIGHTS OUT", "harm", "round to 8 bits, and compare size, speed and score"
    ),
}

# Darknet's other commands, by their family.
NOT_IMPLEMENTED = {
    "": "3d art captcha cifar coco compare dice go imtest isegmenter lsd mkimg nightmare oneoff oneoff2 print "
    "regressor reset segmenter statistics super tag test vid visualize voxel writing yolo",
    "detector": "draw valid2",
    "classifier": "csv fout gun label test threat try",
    "rnn": "generatetactic validtactic vec",
}
