"""Learn which German Twitch streams are for adults, and predict it for the French ones.

python examples/twitch.py FOLDER, where FOLDER has twitch/DE and twitch/FR.
"""

import sys
from pathlib import Path
from typing import Any

from sklearn.metrics import roc_auc_score

import fastdiff


def main(data: Path, **options: Any) -> None:
    def tables(region: str) -> list[Path]:
        folder = data / "twitch" / region
        return [folder / f"musae_{region}_{part}.csv" for part in ("target", "edges")]

    run = fastdiff.fit(*tables("DE"), target="mature", **options)
    french = fastdiff.load(run.path).predict(*tables("FR"))
    score = roc_auc_score(french["mature"], french["mature_prob_True"])
    print(f"ROC-AUC on the unseen French graph: {score:.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
