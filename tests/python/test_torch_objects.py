"""Arguments and results that hold tensors, as a cache does, and errors of the import."""

import collections
import dataclasses
import pickle
import traceback

import pytest
import torch
from like_torch import numbers
from torch import nn

import halfulp as hu


class Past:
    def __init__(self, rows=None):
        self.rows, self.steps = rows, 0


class Remembering(nn.Module):
    def forward(self, x, past):
        past.rows = x.sin() if past.rows is None else torch.cat([past.rows, x.sin()])
        past.steps += 1
        return past.rows.sum(0) * past.steps


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = Remembering()

    def forward(self, x, past):
        return self.layer(x, past) + 1


@dataclasses.dataclass(frozen=True, slots=True)
class Pair:
    first: torch.Tensor
    second: object


def assert_near(ours, theirs):
    torch.testing.assert_close(hu.to_torch(ours), theirs)


def test_what_a_layer_stores_in_an_argument_is_an_output_and_the_callers_object_stays():
    x, rows = numbers(1, 3), numbers(2, 3)
    past = Past(rows)
    model = hu.from_torch(Outer(), (x, past))
    assert (model.input_names, model.output_names) == (["x", "past_rows"], ["output", "layer:past_rows"])
    assert past.rows is rows and past.steps == 0
    run = model.run((2 * x, Past(-rows)))
    assert_near(run["layer:past_rows"], torch.cat([-rows, (2 * x).sin()]))


def test_an_object_that_starts_empty_is_empty_afterwards():
    x, past = numbers(1, 3), Past()
    assert_near(hu.from_torch(Outer(), (x, past)).run(x)["layer:past_rows"], x.sin())
    assert (past.rows, past.steps) == (None, 0)


def test_a_write_in_place_to_an_object_is_an_output_and_a_read_is_none():
    def function(x, pair):
        pair.first[1] = x * pair.second
        return x + 1

    x, pair = numbers(3), Pair(numbers(2, 3), numbers(3))
    before = pair.first.clone()
    model = hu.from_torch(function, (x, pair))
    assert model.output_names == ["output", "pair_first_"] and torch.equal(pair.first, before)
    assert_near(model.run((x, pair))["pair_first_"], torch.stack([before[0], x * pair.second]))


def test_mappings_and_objects_nest_in_arguments_and_results():
    def function(batch):
        return Pair(batch["pair"].first * 2, {"sum": sum(batch["pair"].second), "note": "text"})

    x = numbers(2)
    model = hu.from_torch(function, (collections.UserDict(pair=Pair(x, [x, 3 * x])),))
    assert model.input_names == ["batch_pair_first", "batch_pair_second_0", "batch_pair_second_1"]
    assert model.output_names == ["first", "second_sum"]
    assert_near(model.run((x, -x, x * x))["second_sum"], x * x - x)


def test_an_object_that_is_given_twice_or_holds_itself_is_still_one():
    def function(a, b):
        a.rows = a.rows * 2
        return b.itself.rows + 1

    past = Past(numbers(2))
    past.itself = past
    assert_near(hu.from_torch(function, (past, past)).run(past.rows)["output"], past.rows * 2 + 1)


def test_a_parameter_that_an_argument_refers_to_stays_a_parameter():
    class Penalised(nn.Linear):
        def forward(self, x, penalty):
            return super().forward(x).sum() + penalty.rows.sum()

    module = Penalised(1, 1)
    model = hu.from_torch(module, (torch.ones(1), Past(module.weight)))
    assert model.input_names == ["x"]
    assert model.run(torch.ones(1)).backward("output")["weight"] == 2


def test_a_run_with_other_settings_than_those_of_the_import_is_refused():
    x, past = numbers(1, 3), Past(numbers(2, 3))
    model = pickle.loads(pickle.dumps(hu.from_torch(Outer(), {"x": x, "past": past})))
    past.steps = 4
    with pytest.raises(hu.UsageError, match=r"past\.steps is 4, but the model was imported for 0"):
        model.run({"x": x, "past": past})


def test_a_kernel_under_test_may_take_and_give_an_object():
    def reference(x, past):
        past.rows = torch.cat([past.rows, x.sin()])
        return past

    def stale(x, past):
        past.rows = torch.cat([past.rows * 1.01, x.sin()])
        return past

    x, past = numbers(1, 3), Past(numbers(2, 3))
    hu.testing.assert_correct(reference, reference, (x, past))
    with pytest.raises(AssertionError, match='wrong: .*"rows"'):
        hu.testing.assert_correct(stale, reference, (x, past))
    assert past.rows.shape == (2, 3)


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda x: x @ x, r"at test_torch_objects\.py:\d+: RuntimeError: .*Check the inputs"),
        (lambda x: torch.from_numpy(x.detach().numpy()), "through a tensor's numpy; to judge such a kernel"),
        (torch.special.airy_ai, "Write those steps with other operators"),
        (nn.Dropout(0.5).forward, r"call module\.eval\(\) first"),
    ],
)
def test_a_failed_import_gives_one_line_with_the_submodule_and_a_remedy(forward, cause, capfd):
    class Failing(nn.Module):
        def forward(self, x):
            return forward(x)

    module = nn.Sequential(nn.Linear(3, 4), nn.Sequential(Failing()))
    with pytest.raises(hu.UnsupportedError, match=rf"in '1\.0'.*{cause}") as caught:
        hu.from_torch(module, torch.ones(2, 3))
    assert "\n" not in str(caught.value) and len(str(caught.value)) < 400
    assert "".join(traceback.format_exception(caught.value)).count("Traceback") == 1
    assert capfd.readouterr() == ("", "")
