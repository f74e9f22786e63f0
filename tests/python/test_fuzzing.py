"""Fuzzing from Python: a user's operation, and campaigns against backends."""

import faulty_backends
import numpy as np
import pytest
from distributed import Client, LocalCluster

import halfulp as hu
from halfulp.command import main


def swish(rule):
    recipe = hu.Recipe("swish", lambda x, beta: x * hu.sigmoid(beta * x), [rule])
    return lambda draw: recipe(draw.floats(), beta=draw.one_of([0.5, 2.0]))


def slope(x, beta):
    return hu.sigmoid(beta * x) * (1 + beta * x * hu.sigmoid(-beta * x))


def test_a_right_rule_passes_and_a_wrong_one_is_shrunk_to_its_node(tmp_path):
    scale = hu.Recipe("scale", lambda x, y: x * y, [lambda g, x, y: g * y])
    report = hu.fuzz({"scale": lambda draw: scale(x := draw.floats(), draw.like(x))}, cases=24)
    assert report and report.coverage["scale"] == 24, report

    report = hu.fuzz(swish(lambda g, x, beta: slope(x, beta)), cases=24, out=tmp_path)
    assert not report and report.failures[0].operations == ["swish"]
    assert "swish" in repr(report) and report.failures[0].folder.startswith(str(tmp_path))


def test_mistakes_in_an_operation_reach_the_caller():
    kept = []
    with pytest.raises(hu.DTypeError, match="must return one Value"):
        hu.fuzz(kept.append, cases=1)
    with pytest.raises(hu.UsageError, match="only the call"):
        kept[0].floats()
    with pytest.raises(hu.RangeError):
        hu.fuzz(lambda draw: draw.one_of([]), cases=1)


@pytest.fixture(scope="module")
def troubled():
    return hu.fuzz_backend(faulty_backends.troubled, cases=32)


def test_a_campaign_goes_on_past_crashes_and_groups_findings_by_cause(troubled, tmp_path):
    found = {(each.kind, each.operations): each for each in troubled.findings}
    assert found.keys() == {("value", ("sqrt",)), ("error", ("asinh",)), ("crash", ("erfc",))}
    assert "signal 9" in found["crash", ("erfc",)].message and "no asinh today" in repr(troubled)
    assert sum(troubled.outcomes.values()) == 32 and troubled.outcomes["unsupported"] > 0
    found["value", ("sqrt",)].save(tmp_path)
    assert (
        main(["run", str(tmp_path / "model.halfulp"), "--inputs", str(tmp_path / "inputs.safetensors")]) == 0
    )


def test_a_hang_is_a_finding():
    campaign = hu.fuzz_backend(faulty_backends.stuck, cases=4, timeout=3)
    assert [(each.kind, each.operations) for each in campaign.findings] == [("hang", ("recip",))]
    assert campaign.outcomes["passed"] > 0


def campaign_on(backend, function, *operands, dtype="f32"):
    """A campaign of one case that is written out, since a case's number changes with the catalogue."""
    tape = hu.Tape()
    tape.output(
        function(*(tape.input(f"x{at}", dtype=dtype, default=x) for at, x in enumerate(operands))), "y"
    )
    return hu.fuzz_backend(backend, cases=1, network=tape.seal())


def test_another_convention_is_counted_but_is_no_finding_and_hides_none():
    case = (lambda x: hu.gelu(x * 2)), [-np.inf, 1]
    campaign = campaign_on(faulty_backends.gelu_is_nan_at_minus_infinity, *case)
    assert campaign.outcomes == {"convention": 1} and not campaign.findings and not campaign

    (finding,) = campaign_on(faulty_backends.gelu_is_always_nan, *case).findings
    assert finding.operations == ("gelu",)
    assert not any(np.isneginf(each).any() for each in finding.smallest.inputs.values())


def test_a_campaign_that_judged_nothing_is_no_pass():
    campaign = campaign_on(faulty_backends.honest, hu.exp, [np.nan, np.nan])
    assert campaign.outcomes == {"inconclusive": 1} and not campaign


def scaled_by_whether_nan(x, updates):
    scattered = hu.scatter_reduce("prod", x, [0, 1], updates, 0)
    return hu.isnan(scattered).astype("f16") * scattered


@pytest.mark.campaign
@pytest.mark.parametrize(
    "backend, dtype, function, operands",
    [
        pytest.param("onnxruntime", "f16", hu.softmax, [[0.8, np.inf, 0]], id="softmax of infinity"),
        pytest.param(
            "onnxruntime",
            "f16",
            scaled_by_whether_nan,
            [[65500, 1, 2], [1.3, np.nan]],
            id="f32 between f16 nodes",
        ),
        pytest.param("torch", "f32", hu.binary_cross_entropy, [[0, 0.9], [0, 0.5]], id="slope beside a jump"),
        pytest.param(
            "torch",
            "bf16",
            lambda x, w: hu.conv(x, w, padding=1),
            [[[[1, 2]]], [[[np.inf, 1]]]],
            id="padding times infinity",
        ),
        pytest.param(
            "torch", "f64", lambda x: x.astype("u32").astype("f64"), [[-1.3, 0.5]], id="negative to unsigned"
        ),
        pytest.param("jax", "f32", hu.norm, [[0, 0]], id="slope of a norm at 0"),
        pytest.param("jax", "f32", hu.atan2, [[0, 1], [0, 2]], id="slope of an angle at the origin"),
        pytest.param("jax", "f32", hu.digamma, [[0, 1]], id="pole of digamma"),
        pytest.param("jax", "f32", hu.digamma, [[1e-45, 1]], id="flushed to the pole of digamma"),
        pytest.param("jax", "f32", hu.lp_norm, [[0, 0]], id="slope of a norm in a recipe"),
        pytest.param("jax", "f32", hu.conv_silu, [[[[np.inf, 1]]], [[[-1]]]], id="activation in a recipe"),
        pytest.param(
            "torch", "f32", hu.attention, [[[-1]], [[-np.inf], [0]], [[2], [3]]], id="infinite score"
        ),
    ],
)
def test_a_real_frameworks_convention_is_no_finding(backend, dtype, function, operands):
    campaign = campaign_on(backend, function, *operands, dtype=dtype)
    # Another processor may take another kernel, which agrees with the contract.
    assert campaign.outcomes in ({"convention": 1}, {"passed": 1}), campaign


def test_each_shard_gets_a_new_process_without_an_executor_too(tmp_path, monkeypatch):
    monkeypatch.setenv("PROCESS_LOG", str(tmp_path / "log"))
    assert hu.fuzz_backend(faulty_backends.signing, cases=6, shard=2)
    assert len(set((tmp_path / "log").read_text().split())) == 3


def test_a_dask_cluster_finds_what_one_process_does(troubled):
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        sharded = hu.fuzz_backend(
            faulty_backends.troubled, cases=32, executor=client.get_executor(), shard=11
        )
    assert sharded == troubled and repr(sharded) == repr(troubled)


def test_jax_declines_the_maximum_of_nothing():
    assert campaign_on("jax", hu.max, np.zeros(0, np.float32)).outcomes == {"unsupported": 1}


def test_the_torch_adapter_makes_no_error_of_its_own():
    def aligned(x, box):
        return hu.roi_align(x, box, [0], (1, 1))

    assert not campaign_on("torch", aligned, [[[[1, 2], [3, 4]]]], [[0, 0, np.nan, 1]]).findings

    def pooled(x):
        return hu.max_pool(x, 2, padding=1, pad_after=0)

    assert campaign_on("torch", pooled, [[[1, 2, 3]]], dtype="f8e5m2fnuz").outcomes == {"unsupported": 1}


@pytest.mark.campaign
@pytest.mark.parametrize("backend", ["torch", "jax", "onnxruntime"])
def test_a_real_framework_passes_most_cases_and_raises_in_none(backend):
    campaign = hu.fuzz_backend(backend, cases=10)
    assert campaign.outcomes["passed"] >= 5, campaign
    assert all(each.kind in ("value", "gradient") for each in campaign.findings), campaign


def test_a_backend_that_cannot_be_sent_is_refused():
    with pytest.raises(hu.UsageError, match="importable"):
        hu.fuzz_backend(lambda job: {}, cases=1)
