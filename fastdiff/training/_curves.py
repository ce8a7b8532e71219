"""Learning curves."""

import io

from fastdiff.training._results import Curves


def draw_curves(curves: Curves) -> bytes:
    """A PNG with a panel per model, and in it each seed's losses and selected epoch."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4 * len(curves), 3.2), layout="constrained")
    (panels,) = figure.subplots(1, len(curves), sharey=True, squeeze=False)
    for panel, (model, seeds) in zip(panels, curves.items(), strict=True):
        for history, selected in seeds:
            numbers = [epoch.number for epoch in history]
            best = history[selected - 1]
            lines = [
                *panel.plot(numbers, [epoch.train_loss for epoch in history], "C0"),
                *panel.plot(numbers, [epoch.valid_loss for epoch in history], "C1"),
                *panel.plot(best.number, best.valid_loss, "ko"),
            ]
        panel.set(title=model, xlabel="epoch")
    panels[0].set_ylabel("loss")
    panels[0].legend(lines, ["training", "validation", "selected"])
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()
