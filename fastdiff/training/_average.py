"""A running mean of a model's weights over the epochs, which evens out the noise of batches."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor
from torch.nn import Module
from torch.optim.swa_utils import get_ema_multi_avg_fn

from fastdiff.training._savepoint import copy_all


class WeightAverage:
    """An exponential moving average. With a `decay` of 0, the mean is the model itself."""

    def __init__(self, model: Module, decay: float) -> None:
        self._model, self._decay = model, decay
        state = model.state_dict() if decay else {}
        self.mean = {name: value.clone() for name, value in state.items()}
        self._live, self._trained = list(state.values()), [v.clone() for v in state.values()]

    @property
    def weights(self) -> dict[str, Tensor]:
        return self.mean or self._model.state_dict()

    @contextmanager
    def after_epoch(self, number: int) -> Iterator[None]:
        """Take in the weights of epoch `number`. The model holds the mean while this is open."""
        if not self._decay:
            yield
            return
        means, live = list(self.mean.values()), self._live
        share = max(1 - self._decay, 1 / number)  # a plain mean at first, without epoch 0
        floats = [i for i, value in enumerate(live) if value.is_floating_point()]
        counts = [i for i, value in enumerate(live) if not value.is_floating_point()]
        get_ema_multi_avg_fn(1 - share)([means[i] for i in floats], [live[i] for i in floats], 0)
        copy_all((means[i] for i in counts), (live[i] for i in counts))
        copy_all(self._trained, live)
        copy_all(live, means)
        try:
            yield
        finally:
            copy_all(live, self._trained)
