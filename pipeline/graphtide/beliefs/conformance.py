"""One suite for every aggregator and attribute encoder, built in or not. A plug-in passes it before use."""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from graphtide.beliefs.aggregators import AttributeEncoder, Readout, SpaceAggregator, TimeAggregator
from graphtide.config.beliefs import BeliefError, load_plugin

_WIDTH = 8
_SAMPLES = (["a", "", "a longer text"], [0.0, -2.5, 1e6], [True, False, True], [[0.5, 1], [0, 0], [-3, 2]])


class _Broken(Exception):
    pass


def conforming_plugin(path: str, base: type) -> Any:
    part = load_plugin(path)
    if not (isinstance(part, type) and issubclass(part, base)):
        raise BeliefError(
            f"beliefs.plugins: {path!r} must be a subclass of {base.__module__}.{base.__name__}"
        )
    check(cast(Any, part))
    return part


@cache
def check(part: type) -> None:
    """Raises BeliefError, naming the first rule that the class breaks."""
    suite = next((suite for base, suite in _SUITES.items() if issubclass(part, base)), None)
    if suite is None:
        raise BeliefError(f"{part.__name__} extends none of {', '.join(base.__name__ for base in _SUITES)}")
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        try:
            suite(part)
        except _Broken as broken:
            raise BeliefError(f"{part.__name__} does not conform: {broken}") from None
        except (TypeError, ValueError, RuntimeError, IndexError, AttributeError) as error:
            raise BeliefError(f"{part.__name__} does not conform: it raised {error!r}") from error


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise _Broken(rule)


def _same(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-4, atol=1e-5)


def _built(part: Any, *sizes: int) -> Any:
    """With every weight disturbed, since one that starts at zero would hide a fault."""
    module = part(*sizes).eval()
    for weights in module.parameters():
        weights.data += 0.2 * torch.randn_like(weights)
    return module


def _check_module(
    module: nn.Module, sizes: tuple[int, ...], inputs: tuple[Tensor, ...], shape: tuple[int, int]
) -> Tensor:
    """What all aggregators share. Returns the output."""
    inputs[0].requires_grad_()
    kept = [each.detach().clone() for each in inputs]
    output = module(*inputs)
    _require(output.shape == shape and output.dtype == torch.float32, f"its output must be float32, {shape}")
    _require(output.isfinite().all(), "its output must be finite")
    _require(all(map(torch.equal, kept, inputs)), "it must not change its inputs")
    _require(_same(module(*inputs), output), "in eval mode, equal inputs must give equal outputs")
    twin = type(module)(*sizes).eval()
    twin.load_state_dict(module.state_dict())
    _require(_same(twin(*inputs), output), "all that it depends on must be in its state_dict")
    _require(output.requires_grad, "gradients must pass through it")
    (gradient,) = torch.autograd.grad((output * torch.randn(shape)).sum(), inputs[0], allow_unused=True)
    _require(
        gradient is not None and gradient.isfinite().all() and gradient.any(),
        "gradients must pass through it",
    )
    return output.detach()


def _check_time(part: type) -> None:
    module = _built(part, 5, _WIDTH)
    rows = 40
    _require(module.state_width >= module.width == _WIDTH, "a state must be at least `width` wide")
    update = torch.randn(rows, 5)
    elapsed = torch.tensor([0, 1e-6, 60, 3e9]).repeat(rows // 4)
    blank = torch.zeros(rows, module.state_width)
    initial = module(torch.randn(rows, 5), elapsed, blank).detach()
    together = _check_module(module, (5, _WIDTH), (update, elapsed, initial), (rows, module.state_width))
    alone = [module(update[[row]], elapsed[[row]], initial[[row]]) for row in range(rows)]
    _require(_same(torch.cat(alone), together), "a row must not depend on the other rows")
    previous = np.maximum(np.arange(rows) - 3, -1)  # three entities take turns
    states: list[Tensor] = []
    for row, earlier in enumerate(previous):
        states.append(
            module(update[[row]], elapsed[[row]], initial[[row]] if earlier < 0 else states[earlier])
        )
    results = module.scan(update, elapsed, previous, initial), torch.cat(states)
    _require(_same(*results), "`scan` must equal repeated calls of `forward`")
    gradients = [torch.autograd.grad(each[:, :_WIDTH].square().sum(), update)[0] for each in results]
    _require(_same(*gradients), "`scan` must have the gradients of repeated calls of `forward`")


def _check_space(part: type) -> None:
    sizes = (5, 2, 3, 4, _WIDTH)
    counts = torch.tensor([1, 2, 5, 1000])
    module = _built(part, *sizes)
    group = torch.repeat_interleave(counts)
    rows = len(group)
    states = torch.randn(rows, 5)
    labels = torch.rand(rows, 2)
    role = torch.randint(3, (rows,))
    environment = torch.randn(len(counts), 4)
    output = _check_module(module, sizes, (states, labels, role, group, environment), (rows, _WIDTH))
    for number in range(len(counts)):
        own = group == number
        alone = module(states[own], labels[own], role[own], group[own] * 0, environment[[number]])
        _require(_same(alone, output[own]), "an interaction must not depend on the others in its batch")
    order = torch.argsort(group + 0.5 * torch.rand(rows))
    shuffled = module(states[order], labels[order], role[order], group, environment)
    _require(_same(shuffled, output[order]), "the order of participants must not matter")
    firsts = counts.cumsum(0) - counts
    relabelled = module(states, labels.index_fill(0, firsts, 3.0), role, group, environment)
    _require(
        _same(relabelled[firsts], output[firsts]), "a participant's own labels must not reach its message"
    )


def _check_readout(part: type) -> None:
    for sizes in ((6, 4, 3), (6, 0, 1)):
        module = _built(part, *sizes)
        (inputs, evidence, outputs) = sizes
        features = torch.randn(9, inputs)
        nearby = torch.randn(9, outputs, evidence)
        together = _check_module(module, sizes, (features, nearby), (9, outputs))
        alone = [module(features[[row]], nearby[[row]]) for row in range(9)]
        _require(_same(torch.cat(alone), together), "a row must not depend on the other rows")
        _require(
            module.penalty().shape == () and module.penalty().isfinite(), "its penalty must be one number"
        )


def _check_encoder(part: type) -> None:
    encoder = part()
    accepted = 0
    for sample in _SAMPLES:
        values = pa.array(sample)
        try:
            columns = np.asarray(encoder(values))
        except (TypeError, ValueError, AttributeError, NotImplementedError):
            continue  # it need only take its own attribute's sort
        accepted += 1
        _require(columns.shape == (len(values), encoder.width), "it must give `width` columns for each value")
        _require(np.isfinite(columns).all(), "its columns must be finite")
        alone = np.concatenate([part()(values[row : row + 1]) for row in range(len(values))])
        _require(np.array_equal(alone, columns), "a value's columns must depend on that value alone")
    _require(accepted, "it must take texts, numbers, booleans or vectors")


_SUITES: dict[type, Callable[[type], None]] = {
    TimeAggregator: _check_time,
    SpaceAggregator: _check_space,
    Readout: _check_readout,
    AttributeEncoder: _check_encoder,
}
