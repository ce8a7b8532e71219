"""What must be the same in the folders of two equal runs."""

import json
import os
from pathlib import Path


def outcome(folder):
    metrics = json.loads(Path(folder, "metrics.json").read_text())
    del metrics["seconds"]
    files = [Path(folder, name).read_bytes() for name in ("weights.safetensors", "history.json")]
    return metrics, files, sorted(os.listdir(folder))
