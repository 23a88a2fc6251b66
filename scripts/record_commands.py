"""Runs the commands of tests/darknet_runs.py through the C programs and OpenCV 4, and stores what the tests expect.

    python -m scripts.record_commands ALEXEYAB PJREDDIE

Each argument is a ready binary. AlexeyAB's needs OpenCV, for `demo`. The `cv2` that Python imports must be version 4.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import cv2

from tests.darknet_runs import RECORDS, RUNS, contents, layout, parsed, through_opencv, write_inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for fork in "alexeyab", "pjreddie":
        parser.add_argument(fork, type=lambda text: Path(text).absolute())
    binaries, records = vars(parser.parse_args()), []
    for run in RUNS:
        with tempfile.TemporaryDirectory() as name:
            write_inputs(folder := Path(name))
            (folder / "data").symlink_to(binaries[run.fork].with_name("data"))  # the letters that it draws with
            command = [binaries[run.fork], *run.command.split()]
            done = subprocess.run(command, cwd=folder, input=run.stdin, capture_output=True, text=True, check=True)
            files = {name: contents(folder / name) for name in run.files.split()}
            record = {"stdout": parsed(done.stdout), "stderr": parsed(done.stderr), "files": files}
            if run.files.endswith(".json"):
                record["layout"] = layout((folder / run.files).read_text())
            records.append(f"{json.dumps(run.command)}: {json.dumps(record)}")
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name))
        records.append(f'"OpenCV 4": {json.dumps(through_opencv(cv2.dnn, folder))}')
    RECORDS.write_text("{\n" + ",\n".join(records) + "\n}\n")


if __name__ == "__main__":
    main()
