"""A C Darknet, which times its own forward pass."""

import re
import statistics
import subprocess
from pathlib import Path

import numpy as np


class CDarknet:
    """AlexeyAB's or hank-ai's program. It is run anew for each timing, on a few copies of the image."""

    def __init__(self, binary: Path, folder: Path) -> None:
        import cv2

        import jdarknet as jd

        self.folder, (net, *arrays) = folder, jd.load(folder / "net.cfg", folder / "net.weights")
        cv2.imwrite(
            str(folder / "x.png"), (np.load(folder / "data.npz")["x"][0, ..., ::-1] * 255).round().astype(np.uint8)
        )
        if net.detection_heads:
            self.best = float(jd.detector(net, *arrays, thresh=0.05)(folder / "x.png").scores.max())
            classes, words = (
                net.detection_heads[0].classes,
                ["detector", "test", "-thresh", str(self.best - 0.01), "-out", "out.json"],
            )
        else:
            self.best = float(jd.classifier(net, *arrays)(folder / "x.png").max())
            classes, words = net.nodes[-1].shape[0], ["classifier", "predict"]
        (folder / "names").write_text("".join(f"c{index}\n" for index in range(classes)))
        (folder / "net.data").write_text(f"classes={classes}\nnames=names\ntop=1\n")
        self.command = [binary.resolve(), *words[:2], "net.data", "net.cfg", "net.weights", "-dont_show", *words[2:]]
        self.output = ""

    def time(self) -> float:
        self.output = subprocess.run(
            self.command, cwd=self.folder, input="x.png\n" * 3, capture_output=True, text=True
        ).stdout
        return statistics.median(map(float, re.findall(r"Predicted in ([\d.]+) milli", self.output))) / 1000

    def error(self) -> float:
        """It prints results, not arrays, so the best score is compared."""
        results = self.folder / "out.json"
        scores = (
            re.findall(r'"confidence":\s*([\d.]+)', results.read_text())
            if results.exists()
            else re.findall(r"c\d+: ([\d.]+)", self.output)
        )
        return abs(max(map(float, scores), default=0) - self.best) / self.best
