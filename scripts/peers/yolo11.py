"""Trains Ultralytics' yolo11n from nothing on a CPU, and writes its detections on the validation images as JSON.

    python yolo11.py DATA.yaml SIZE EPOCHS FOLDER

It runs in an environment of its own, without jdarknet.
"""

import json
import os
import sys
import time
from pathlib import Path


def main(data, size, epochs, folder):
    cores = len(os.sched_getaffinity(0))
    os.environ |= {"OMP_NUM_THREADS": str(cores), "YOLO_OFFLINE": "1", "YOLO_CONFIG_DIR": folder}
    began = time.perf_counter()
    import torch
    from ultralytics import YOLO

    model = YOLO("yolo11n.yaml")
    model.add_callback("on_train_start", lambda trainer: torch.set_num_threads(cores))
    metrics = model.train(
        data=data, imgsz=int(size), epochs=int(epochs), device="cpu", pretrained=False, plots=False, project=folder
    )
    seconds = time.perf_counter() - began
    images = Path(model.trainer.data["val"]).read_text().splitlines()
    found = [model(image, imgsz=int(size), conf=0.001, verbose=False)[0].boxes.data.tolist() for image in images]
    Path(folder, "result.json").write_text(json.dumps({"seconds": seconds, "own_ap": metrics.box.map, "found": found}))


if __name__ == "__main__":
    main(*sys.argv[1:])
