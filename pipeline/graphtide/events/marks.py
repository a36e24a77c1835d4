"""An event's attributes, given that it happens: a proper density over the paper's marks."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from graphtide.events.design import KINDS, Design
from graphtide.events.inputs import LAST_VALUE, Embedded, PairLayer, knees, silent
from graphtide.events.intensities import NODE_KINDS
from graphtide.features.graph import OWN_MARKS
from graphtide.features.readings import FORWARD_MARKS, MARK_BLOCKS
from graphtide.tables.records import STATISTICS

_WIDTH = 64


class Expected(NamedTuple):
    """[events, attribute columns] each."""

    center: Tensor  # a number's standardised mean, or the logit of a boolean or a category
    location: Tensor  # of a number's normal density, which is over its logarithm if it has a long tail
    log_scale: Tensor  # of that density
    presence: Tensor  # the logit that the event has the attribute at all
    spread: Tensor  # of a number about its first guess, which is the unit of its error


class Marks(nn.Module):
    numeric: Tensor
    boolean: Tensor
    slope: Tensor  # with `intercept`, from a standardised number to multiples of its knee; 0 without one
    intercept: Tensor
    item_blocks: Tensor  # [KINDS]: which statistics are those of the event's own node or pair
    # The rest are [KINDS, attribute columns]. A first guess is level + persistence * the item's last value.
    level: Tensor
    persistence: Tensor
    spread: Tensor
    # A forecast blends the learned mean and the last value. What they leave goes to the overall mean.
    share_of_learned: Tensor
    share_of_last: Tensor

    def __init__(self, design: Design) -> None:
        super().__init__()
        layout = design.layout
        self.tracked = layout.tracked_columns
        self.uses_history = design.uses_history
        self.texts = [span for field, span in layout.encoding.spans() if field.sort == "text"]
        sorts = [field.sort for field in layout.encoding.fields for _ in range(field.width)]
        self.register_buffer("numeric", torch.tensor([sort in ("number", "vector") for sort in sorts]))
        self.register_buffer("boolean", torch.tensor([sort == "boolean" for sort in sorts]))
        for name, values in zip(("slope", "intercept"), knees(design), strict=True):
            self.register_buffer(name, values)
        blocks = torch.tensor([OWN_MARKS if kind in NODE_KINDS else FORWARD_MARKS for kind in range(KINDS)])
        self.register_buffer("item_blocks", blocks, persistent=False)
        for name in ("level", "persistence", "share_of_last"):
            self.register_buffer(name, torch.zeros(KINDS, len(sorts)))
        for name in ("spread", "share_of_learned"):
            self.register_buffer(name, torch.ones(KINDS, len(sorts)))
        self.first = PairLayer(design, _WIDTH)
        self.kinds = nn.Parameter(torch.zeros(KINDS, _WIDTH))
        self.statistics = nn.Linear(MARK_BLOCKS * STATISTICS * self.tracked, _WIDTH, bias=False)
        self.trunk = nn.Sequential(nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU())
        self.last = silent(_WIDTH, 3 * len(sorts))
        self.locations = nn.Parameter(torch.zeros(_WIDTH, len(sorts)))
        # A column's own past values reach its estimate directly, so that it can follow them out of range.
        self.carry = nn.Parameter(torch.zeros(KINDS, MARK_BLOCKS * STATISTICS, self.tracked))

    def last_values(self, kinds: Tensor, statistics: Tensor) -> Tensor:
        """[events, attribute columns]: what each event's node or pair last carried, or 0, the mean."""
        return self._widened(statistics[torch.arange(len(kinds)), self.item_blocks[kinds], LAST_VALUE])

    def _widened(self, of_tracked: Tensor) -> Tensor:
        """Zeros for the columns that have no statistics, and for all in a model without history."""
        missing = len(self.numeric) - self.tracked
        widened = functional.pad(of_tracked, (0, missing)) if missing else of_tracked
        return widened if self.uses_history else torch.zeros_like(widened)

    def forward(self, inputs: Embedded, kinds: Tensor, statistics: Tensor) -> Expected:
        guess = torch.addcmul(self.level[kinds], self.persistence[kinds], self.last_values(kinds, statistics))
        statistics = statistics.flatten(1, 2)
        hidden = self.first(inputs)[:, 0] + self.kinds[kinds]
        if self.uses_history:
            hidden = hidden + self.statistics(statistics.asinh().flatten(1))
        hidden = self.trunk(hidden)
        remainder, log_scale, presence = self.last(hidden).chunk(3, dim=1)
        spread = self.spread[kinds]
        carried = self._widened((self.carry[kinds] * statistics).sum(dim=1))
        center = torch.addcmul(guess, spread, remainder + carried)
        is_skewed = self.slope > 0
        of_skewed = torch.addmm(self.intercept.asinh(), hidden, self.locations)
        log_scale = torch.where(is_skewed, log_scale, log_scale + spread.log()).clamp(-6, 4)
        return Expected(
            center, torch.where(is_skewed, of_skewed, center.detach()), log_scale, presence, spread
        )

    def means(self, expected: Expected, kinds: Tensor, statistics: Tensor) -> Tensor:
        """Each column's expected value: a standardised number or a probability."""
        of_last = self.share_of_last[kinds] * self.last_values(kinds, statistics)
        numbers = self.share_of_learned[kinds] * expected.center + of_last
        means = torch.where(self.boolean, expected.center.sigmoid(), numbers)
        for span in self.texts:
            means[:, span] = expected.center[:, span].softmax(dim=1)
        return means

    def surprise(self, expected: Expected, values: Tensor) -> Tensor:
        """For each column, the negative log likelihood of its value, less a number's normalising term."""
        warped = torch.where(self.slope > 0, (values * self.slope + self.intercept).asinh(), values)
        deviations = (warped - expected.location) / expected.log_scale.exp()
        of_boolean = functional.binary_cross_entropy_with_logits(expected.center, values, reduction="none")
        surprise = torch.where(self.numeric, deviations.square() / 2, of_boolean)
        for span in self.texts:
            surprise[:, span] = -values[:, span] * expected.center[:, span].log_softmax(dim=1)
        return surprise

    def loss(self, expected: Expected, values: Tensor, present: Tensor) -> Tensor:
        """The negative log likelihood [events], and each number's squared error, which fits its mean."""
        of_numbers = ((values - expected.center) / expected.spread).square() / 2 + expected.log_scale
        of_values = self.surprise(expected, values) + self.numeric * of_numbers
        of_presence = functional.binary_cross_entropy_with_logits(
            expected.presence, present.float(), reduction="none"
        )
        return (of_values * present + of_presence).sum(dim=1)
