"""Reports on the command line."""

import sys
from pathlib import Path
from typing import Any

from jdarknet.cli import outputs
from jdarknet.cli.outputs import Outputs
from jdarknet.reporting.report import DOCUMENT, PICTURES


def claim_report(claims: Outputs, folder: str) -> Path:
    for name in PICTURES:
        claims.claim(Path(folder, name), outputs.PICTURE)
    return claims.claim(Path(folder, DOCUMENT), outputs.REPORT).parent


def announce(document: dict[str, Any], folder: Path) -> None:
    advice = f". F1 is best with -thresh {document['suggested_thresh']:g}" * (document["task"] == "detector")
    sys.stdout.flush()
    print(f"Saved a report in {folder}{advice}", file=sys.stderr)
