"""Two plug-ins for the belief model. With this folder on PYTHONPATH, put in graphtide.toml:

[beliefs.plugins]
extrinsic = "belief_plugins:Recurrent"
encoders = { subject = "belief_plugins:Shouting" }
"""

import numpy as np
import pyarrow as pa
import torch

from graphtide.beliefs.aggregators import AttributeEncoder, TimeAggregator


class Recurrent(TimeAggregator):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(inputs, width)
        self.cell = torch.nn.GRUCell(inputs + 1, width)

    def forward(self, update: torch.Tensor, elapsed: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        return self.cell(torch.cat([update, elapsed.log1p()[:, None] / 10], 1), state)


class Shouting(AttributeEncoder):
    """The share of a text that is in capitals."""

    width = 1

    def __call__(self, values: pa.Array) -> np.ndarray:
        return np.array([[sum(map(str.isupper, text)) / max(len(text), 1)] for text in values.to_pylist()])
