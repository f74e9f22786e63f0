"""References of `assert_correct` whose shapes and branches depend on values."""

import pytest
import torch
import torch.nn.functional as F
from transformers import MixtralConfig
from transformers.models.mixtral.modeling_mixtral import MixtralSparseMoeBlock

import halfulp as hu
from halfulp.testing import assert_correct

TOKENS, WIDTH, EXPERTS, CHOSEN = 24, 8, 4, 2
TIED = [1, 5, 6, 11, 17, 20]


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def assigned(x):
    y = x.clone()
    y[x > 0] = x[x > 0] * 2
    return y


def by_where(x):
    rows, columns = torch.where(x > 0)
    return x.index_put((rows, columns), x[rows, columns], accumulate=True)


def by_nonzero(x):
    places = (x > 0).flatten().nonzero()[:, 0]
    return x.flatten().clone().index_add_(0, places, x.take(places)).view_as(x)


def by_items(x):
    return torch.stack([each * 2 if each.item() > 0 else each for each in x.flatten()]).view_as(x)


def by_lists(x):
    return x * torch.tensor([[1.0 + flag for flag in row] for row in (x > 0).tolist()])


def by_branches(x):
    mask = x > 0
    return x + x.masked_scatter(mask, x.masked_select(mask)) * mask if mask.any() else x


def by_counts(x):
    positive = (x > 0).flatten()
    order = positive.long().argsort(stable=True)
    low, high = x.flatten()[order].split(torch.bincount(positive.long()).tolist())
    return torch.cat([low, high * 2])[order.argsort()].view_as(x)


def by_numpy(x):
    return x * torch.tensor((x > 0).cpu().numpy() + 1)


def by_repeats(x):
    places = torch.arange(x.numel()).repeat_interleave(1 + (x > 0).flatten())
    return torch.zeros(x.numel()).index_add(0, places, x.flatten()[places]).view_as(x)


def by_unique(x):
    y = torch.zeros_like(x)
    for flag in (x > 0).long().unique():
        y[(x > 0) == flag] += x[(x > 0) == flag] * (int(flag) + 1)
    return y


@pytest.mark.parametrize(
    "reference",
    [
        assigned,
        by_where,
        by_nonzero,
        by_items,
        by_lists,
        by_branches,
        by_counts,
        by_numpy,
        by_repeats,
        by_unique,
    ],
)
def test_a_reference_may_read_values_in_any_usual_way(reference):
    x = normal(3, 4)
    assert len(assert_correct(lambda x: x + x.relu(), reference, x).findings) == 2
    with pytest.raises(AssertionError, match='^wrong.*"grad/x"'):
        assert_correct(lambda x: x + x.relu().detach(), reference, x)
    model, other = hu.from_torch(reference, x), normal(3, 4, seed=1)
    assert model.run(other)["output"].tolist() == (other + other.relu()).tolist()


def test_a_result_may_have_a_shape_that_depends_on_values():
    x = normal(3, 4)
    assert_correct(lambda x: x.masked_select(x > 0), lambda x: x[x > 0], x)
    with pytest.raises(AssertionError, match="^wrong"):
        assert_correct(lambda x: x[x > -1], lambda x: x[x > 0], x)


def looped(x, logits, weights):
    shares, experts = logits.float().softmax(-1).topk(CHOSEN)
    rows, experts = x.repeat_interleave(CHOSEN, 0), experts.flatten()
    out = torch.zeros_like(rows)
    for expert in range(len(weights)):
        if (mask := experts == expert).any():
            out[mask] = rows[mask] @ weights[expert].T
    return (out.view(len(x), CHOSEN, -1) * shares[..., None].to(x.dtype)).sum(1)


def mixture(later_wins, spoil=lambda shares: shares):
    def kernel(x, logits, weights):
        scores = logits.float().softmax(-1)
        order = scores.argsort(dim=-1, stable=True, descending=not later_wins)
        experts = order[:, -CHOSEN:] if later_wins else order[:, :CHOSEN]
        shares = spoil(scores * torch.zeros_like(scores).scatter(1, experts, 1))
        return torch.einsum("te,ehd,td->th", shares, weights.float(), x.float()).to(x.dtype)

    return kernel


def tied_inputs(dtype=torch.float32):
    """In some rows the second, third and, in one, the fourth expert have the same logit."""
    logits = normal(TOKENS, EXPERTS, seed=1)
    order = logits.argsort(-1, descending=True)
    for row in TIED:
        logits[row, order[row, 2 : 4 if row == 5 else 3]] = logits[row, order[row, 1]].item()
    inputs = normal(TOKENS, WIDTH), logits, normal(EXPERTS, WIDTH, WIDTH, seed=2)
    return tuple(each.to(dtype) for each in inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tie_in_the_routing_may_be_broken_either_way(dtype):
    reports = [assert_correct(mixture(later), looped, tied_inputs(dtype)) for later in (False, True)]
    assert any(each.is_rerouted for each in reports)
    assert all(len(each.findings) == 4 for each in reports)


@pytest.mark.parametrize("row", [TIED[0], 2], ids=["tied", "untied"])
@pytest.mark.parametrize("later", [False, True])
def test_ties_hide_no_fault(row, later):
    factors = torch.ones(TOKENS, 1)
    factors[row] = 1.05
    with pytest.raises(AssertionError, match="^wrong"):
        assert_correct(mixture(later, lambda shares: shares * factors), looped, tied_inputs())


def test_an_expert_that_does_not_tie_is_a_fault():
    def kernel(x, logits, weights):
        scores = logits.softmax(-1)
        order = scores.argsort(dim=-1, descending=True)
        order[2, 1] = order[2, 2]
        shares = scores * torch.zeros_like(scores).scatter(1, order[:, :CHOSEN], 1)
        return torch.einsum("te,ehd,td->th", shares, weights, x)

    with pytest.raises(AssertionError, match="^wrong"):
        assert_correct(kernel, looped, tied_inputs())


@pytest.mark.parametrize("later", [False, True])
def test_ties_are_found_from_gradients_where_the_result_is_a_scalar(later):
    assert_correct(
        lambda *xs: mixture(later)(*xs).square().sum(), lambda *xs: looped(*xs).square().sum(), tied_inputs()
    )


def test_a_threshold_excuses_only_what_rounding_could_move():
    def reference(x, gate):
        y = torch.zeros_like(x)
        y[gate.sigmoid() > 0.5] = x[gate.sigmoid() > 0.5]
        return y

    # In bf16 the sigmoid of the third is one half, and in f32 it is more.
    x, gate = normal(4, 8).bfloat16(), torch.tensor([1, -1, 2.0**-10, -0.25]).bfloat16()
    report = assert_correct(lambda x, gate: x * (gate[:, None] > 0), reference, (x, gate), gradients=False)
    assert report.is_rerouted
    with pytest.raises(AssertionError, match="^wrong"):
        assert_correct(lambda x, gate: x * (gate[:, None] > -0.5), reference, (x, gate), gradients=False)


class DenseMixtral(torch.nn.Module):
    """Every expert on every token, with the weights of a block."""

    def __init__(self, block, normalises):
        super().__init__()
        self.gate, self.experts, self.normalises = block.gate, block.experts, normalises

    def forward(self, x):
        scores = F.linear(x, self.gate.weight).softmax(-1)
        shares = scores * (scores >= scores.topk(CHOSEN).values[..., -1:])
        total = shares.sum(-1, keepdim=True)
        gate, up = torch.einsum("btd,ehd->bteh", x, self.experts.gate_up_proj).chunk(2, -1)
        shares = shares / (total if self.normalises else total.detach())
        return torch.einsum("bte,bteh,edh->btd", shares, F.silu(gate) * up, self.experts.down_proj)


def test_the_mixtral_block_of_transformers_is_a_reference():
    config = MixtralConfig(
        hidden_size=WIDTH, intermediate_size=12, num_local_experts=EXPERTS, num_experts_per_tok=CHOSEN
    )
    block, x = MixtralSparseMoeBlock(config), normal(2, 6, WIDTH)
    for seed, each in enumerate(block.parameters()):
        each.data = normal(*each.shape, seed=seed + 1) / 3
    assert len(assert_correct(DenseMixtral(block, True), block, x).findings) == 5
    with pytest.raises(AssertionError, match='^wrong.*"grad/'):
        assert_correct(DenseMixtral(block, False), block, x)


def test_probes_trace_the_reference_again_for_their_own_routing():
    report = assert_correct(mixture(True), looped, tied_inputs(), probes=["unread", "ragged"])
    assert ("ragged", "passed") in [each[:2] for each in report.probes]


def test_lengths_that_a_reference_reads_leave_its_padding_open_to_probes():
    def reference(x, lengths):
        return torch.stack([row[:length].sum() for row, length in zip(x, lengths.tolist(), strict=True)])

    x, lengths = normal(2, 8), torch.tensor([5, 8])
    x[0, 5:] = 0
    assert_correct(lambda x, lengths: x.sum(1), reference, (x, lengths), gradients=False)
    with pytest.raises(AssertionError, match='^wrong: under the probe "unread"'):
        assert_correct(lambda x, lengths: x.sum(1), reference, (x, lengths), gradients=False, probes=True)
