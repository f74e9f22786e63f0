"""Training from Python: the bits of the C++, the steps of PyTorch, and checkpoints."""

import concurrent.futures
import hashlib
import os
import pickle
import re
import resource
import signal
import subprocess
import sys
import threading
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch

import halfulp as hu

TESTS = Path(__file__).parents[1]
EARLIER = TESTS / "data" / "format-1"


def again(thing):
    return pickle.loads(pickle.dumps(thing))


def bits(arrays):
    return {name: (arrays[name].dtype, arrays[name].shape, arrays[name].tobytes()) for name in arrays}


def classifier():
    """That of tests/train/train_test.cpp."""
    seed, tape = hu.Seed(7), hu.Tape()
    x = tape.input("x", (8, 1, 6, 6))
    features = hu.gelu(
        hu.conv(x, tape.parameter("filter", seed.fork("filter").kaiming_uniform((3, 1, 3, 3))))
    )
    kept = hu.reshape(hu.max_pool(features, 2), (8, 12)) * tape.input("mask", (8, 12))
    logits = hu.linear(hu.layer_norm(kept), tape.parameter("head", seed.fork("head").xavier_uniform((8, 12))))
    tape.output(hu.cross_entropy(logits, tape.input("labels", (8,), "i64")), "loss")
    return tape.seal()


@pytest.mark.parametrize("sent", [lambda thing: thing, again], ids=["here", "through pickles"])
def test_it_ends_on_the_digest_of_the_cpp(sent):
    network = classifier()
    training = hu.Training(sent(network.parameters()))
    while training.steps < 10:
        seed, total = sent(hu.Seed(7).fork(training.steps)), hu.GradientAccumulator(network)
        for part in range(3):
            inputs = {
                "x": seed.fork(part).normal((8, 1, 6, 6)),
                "mask": seed.fork("mask").fork(part).dropout_mask((8, 12), 0.25),
                "labels": seed.fork("labels").permutation(8),
            }
            total = sent(total)
            total.add(sent(network).run(inputs, parameters=sent(training.parameters())).backward("loss"))
        training = sent(training).step(sent(hu.AdamW(rate=0.01)), sent(total.mean()))
    source = (TESTS / "train" / "train_test.cpp").read_text()
    assert hu.digest(training.parameters()) == re.search(r'after_ten_steps =\s+"(\w+)"', source)[1]


@pytest.mark.parametrize(
    "ours, kind, settings",
    [
        (hu.Sgd(), torch.optim.SGD, {}),
        (hu.Sgd(0.1, momentum=0.9), torch.optim.SGD, {"lr": 0.1, "momentum": 0.9}),
        (
            hu.Sgd(0.1, momentum=0.8, weight_decay=0.3, nesterov=True),
            torch.optim.SGD,
            {"lr": 0.1, "momentum": 0.8, "weight_decay": 0.3, "nesterov": True},
        ),
        (hu.Adam(), torch.optim.Adam, {}),
        (hu.AdamW(), torch.optim.AdamW, {}),
        *(
            (
                ours(0.1, beta1=0.8, beta2=0.9, eps=1e-3, weight_decay=0.2),
                kind,
                {"lr": 0.1, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.2},
            )
            for ours, kind in [(hu.Adam, torch.optim.Adam), (hu.AdamW, torch.optim.AdamW)]
        ),
    ],
)
def test_the_optimisers_follow_pytorch_in_f64(ours, kind, settings):
    random = np.random.default_rng(1)
    weights = torch.tensor(random.normal(size=6), requires_grad=True)
    training, theirs = hu.Training({"w": weights}), kind([weights], **settings)
    for _ in range(6):
        weights.grad = torch.tensor(random.normal(size=6) * [1, 1e-9, 1e-4, 0, 1, 30])
        training = training.step(ours, {"w": weights.grad})
        theirs.step()
    np.testing.assert_allclose(training.parameters()["w"], weights.detach(), rtol=1e-14, atol=1e-15)


@pytest.mark.parametrize("dtype, precision", [("bf16", 8), ("f16", 11), ("f32", 24)])
def test_a_step_rounds_once(dtype, precision):
    # Rounded to the dtype first, the product would make a tie, and the tie would give 1.
    rate = Fraction(1, 2**precision) * (1 + Fraction(1, 2**26))
    after = hu.Training({"w": hu.array(1, dtype)}).step(hu.Sgd(rate), {"w": -1}).parameters()["w"]
    assert after.dtype == getattr(hu, dtype) and float(after) == 1 + 2 ** (1 - precision)


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = torch.nn.Embedding(7, 5), torch.nn.Linear(5, 5)
        self.head = torch.nn.Linear(5, 7, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        logits = self.head(self.mix(self.embed(tokens)).tanh())
        return torch.nn.functional.cross_entropy(logits, (tokens + 1) % 7)


def trained(model, training, inputs, steps, optimizer, target="output"):
    for _ in range(steps):
        gradients = model.run(inputs, parameters=training.parameters()).backward(target)
        training = training.step(optimizer, gradients)
    return training


def test_a_module_with_tied_and_frozen_weights_trains_as_in_pytorch():
    torch.manual_seed(0)
    module, tokens = Tied().double(), torch.arange(7)
    module.mix.bias.requires_grad_(False)
    free = {name: each for name, each in module.named_parameters() if each.requires_grad}
    training = trained(hu.from_torch(module, tokens), hu.Training(free), tokens, 5, hu.AdamW(0.05))
    theirs = torch.optim.AdamW(module.parameters(), 0.05)
    for _ in range(5):
        theirs.zero_grad()
        module(tokens).backward()
        theirs.step()
    assert list(training.parameters()) == ["embed.weight", "mix.weight"]
    for name, expected in free.items():
        np.testing.assert_allclose(training.parameters()[name], expected.detach(), rtol=1e-11)


def test_a_bf16_module_learns_and_takes_its_weights_back():
    torch.manual_seed(0)
    module, tokens = Tied().bfloat16(), torch.arange(7)
    model = hu.from_torch(module, tokens)
    assert module(tokens) > 1
    weights = trained(model, hu.Training(model), tokens, 60, hu.Adam(0.05)).parameters()
    assert weights["head.weight"].dtype == hu.bf16
    module.load_state_dict({name: hu.to_torch(weights[name]) for name in weights}, strict=False)
    assert module(tokens) < 0.2
    # A model of another batch size takes them as they are.
    assert hu.from_torch(Tied().bfloat16(), tokens[:2]).run(tokens[:2], parameters=weights)["output"] < 0.2


def test_an_onnx_model_trains_on_batches_of_two_sizes_and_is_saved(tmp_path):
    import onnx.parser

    model = hu.load(
        onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        fit (float[N] x) => (float loss) <float w = {0}> {
            y = Mul(w, x)  error = Sub(y, x)  square = Mul(error, error)
            loss = ReduceMean<keepdims = 0>(square)
        }""")
    )
    batches = [np.ones(2, np.float32), np.full(3, 2, np.float32)]
    training = hu.Training(model.bind(batches[0]).network)
    total = hu.GradientAccumulator(training.parameters())
    for x in batches:
        total.add(model.run(x, parameters=training.parameters()).backward("loss"))
    assert total.mean()["w"] == (-2 - 8) / 2
    training = training.step(hu.Sgd(0.125), total.mean())
    model.save(tmp_path / "trained.onnx", batches[0], training.parameters())
    assert hu.load(tmp_path / "trained.onnx").run(batches[0])["loss"] == (1 - 0.625) ** 2


def test_values_are_keys_and_pickled_parameters_do_what_others_do():
    tape = hu.Tape()
    w = tape.parameter("w", [3, 4], "f32")
    tape.parameter("b", 1, "f32")
    tape.output((w * w).sum(), "loss")
    network = tape.seal()
    gradients = network.run().backward("loss")
    assert hu.Training(network).step(hu.Sgd(0.25), gradients).parameters()[w].tolist() == [1.5, 2]
    assert hu.Training(network).step(hu.Sgd(1), {w: [1, 2], "b": 0}).parameters()[w].tolist() == [2, 2]
    sent = again(network.parameters())
    assert list(sent) == ["w", "b"]
    assert network.run(parameters=sent.step(gradients, 0.25))["loss"] == 6.25
    assert network.parameters().step(again(gradients.parameters()), 0.25)[w].tolist() == [1.5, 2]
    assert network.run(parameters=sent.replace({"w": [1, 2]}))["loss"] == 5
    assert sent.carried(network)[w].tolist() == [3, 4]
    with pytest.raises(hu.DTypeError, match=r"send their parameters\(\)"):
        pickle.dumps(gradients)
    with pytest.raises(hu.UsageError, match="add it to the wrt list"):
        hu.Training(network).step(hu.Sgd(), network.run().backward("loss", wrt=w))


def test_a_checkpoint_of_the_first_release_resumes_to_the_one_that_it_wrote(tmp_path):
    model, inputs = hu.load(EARLIER / "built-in.halfulp"), EARLIER / "built-in-inputs.safetensors"
    training = hu.Training.load(EARLIER / "checkpoint-3.safetensors", model)
    assert training.steps == 3
    trained(model, again(training), inputs, 2, hu.AdamW(0.01), "loss").save(tmp_path / "resumed")
    # All that differs is the version of the contract, which no reader of checkpoints asks for.
    expected = (EARLIER / "checkpoint-5.safetensors").read_bytes()
    expected = expected.replace(b'contract":"1"', b'contract":"%d"' % hu.contract_version)
    assert (tmp_path / "resumed").read_bytes() == expected


def test_a_save_that_fails_halfway_leaves_the_last_checkpoint(tmp_path):
    first = hu.Training({"w": np.ones(100_000, np.float32)})
    first.save(tmp_path / "checkpoint")
    second = first.step(hu.Adam(), first.parameters())
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, limit[1]))
    try:
        with pytest.raises(hu.FileError, match="cannot write"):
            second.save(tmp_path / "checkpoint")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint"]
    assert bits(hu.Training.load(tmp_path / "checkpoint", first.parameters()).parameters()) == bits(
        first.parameters()
    )


def test_what_is_not_its_checkpoint_is_refused(tmp_path):
    path, weights = tmp_path / "checkpoint", {"w": np.ones(3, np.float32)}
    hu.Training(weights).save(path)
    with pytest.raises(hu.FileError, match=r'"w" is f32\[3\], not f32\[4\]'):
        hu.Training.load(path, {"w": np.ones(4, np.float32)})
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(hu.FileError, match="truncated"):
        hu.Training.load(path, weights)
    hu.save_tensors(path, weights)
    with pytest.raises(hu.FileError, match="not a checkpoint"):
        hu.Training.load(path, weights)


START = {"w": np.ones(2, np.float32)}


@pytest.mark.parametrize(
    "call, kind, message",
    [
        (lambda: hu.Training(torch.nn.Linear(1, 1)), hu.DTypeError, "expected a model"),
        (lambda: hu.Training({}), hu.UsageError, "no parameters"),
        (lambda: hu.Training({"w": np.arange(2)}), hu.DTypeError, "no gradient"),
        (lambda: hu.Training(START).step(hu.Adam, START), hu.DTypeError, r"Adam\(...\)"),
        (lambda: hu.Training(START).step(hu.Adam(beta2=1), START), hu.RangeError, "beta2 is 1"),
        (lambda: hu.Training(START).step(hu.Sgd("0.1"), START), hu.DTypeError, "rate must be a number"),
        (lambda: hu.Training(START).step(hu.Sgd(), {}), hu.SymbolError, "nothing for the parameter 'w'"),
        (lambda: hu.Training(START).step(hu.Sgd(), {"w": [1]}), hu.ShapeError, r"f32\[1\] .* is f32\[2\]"),
        (lambda: hu.Training(START).step(hu.Sgd(), hu.GradientAccumulator(START)), hu.DTypeError, "mean"),
        (lambda: hu.Training(START).step(hu.Sgd(1e300), START, trap=True), hu.TrapError, "inf"),
        (lambda: hu.Seed(-1), hu.RangeError, "from 0 to 2..64"),
        (lambda: hu.Seed(1).fork(0.5), hu.DTypeError, "must be an integer"),
        (lambda: hu.Seed(1).normal((2, -1)), hu.RangeError, "an extent is -1"),
        (lambda: hu.Seed(1).uniform(2, dtype="i32"), hu.DTypeError, "floating-point"),
    ],
)
def test_bad_input_is_refused(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_a_seed_draws_numpys_philox_stream():
    for number in (42, 2**64 - 1):
        expected = np.random.Generator(np.random.Philox(key=number)).random(9)
        assert again(hu.Seed(number)).uniform(9, dtype=np.float64).tolist() == expected.tolist()
    seed = hu.Seed(np.int64(3))
    assert len({seed, hu.Seed(3), seed.fork(3), seed.fork("3"), again(seed.fork(3))}) == 3
    assert seed.uniform((), 5, 5, "bf16") == seed.normal((), 5, 0) == 5


def test_a_digest_is_of_the_names_types_and_bits():
    line = f"1 w f32[2] {hashlib.sha256(START['w'].tobytes()).hexdigest()}\n"
    assert hu.digest(START) == hashlib.sha256(line.encode()).hexdigest()


def test_a_digest_does_not_depend_on_the_machines_openssl_configuration(tmp_path):
    (tmp_path / "no-algorithms").write_text(
        "openssl_conf = init\n[init]\nproviders = all\n[all]\nnull = null\n[null]\nactivate = 1\n"
    )
    package = Path(hu.__file__).parents[1]
    environment = os.environ | {"OPENSSL_CONF": str(tmp_path / "no-algorithms"), "PYTHONPATH": str(package)}
    command = [sys.executable, "-c", "import halfulp; print(halfulp.digest({'w': 1.0}))"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == hu.digest({"w": 1.0})


@pytest.mark.parametrize("name", ["step", "add", "merge", "mean", "pickle", "normal"])
def test_other_threads_run_meanwhile(name):
    weights = {"w": hu.array(np.ones(50_000, np.float32))}
    training, total = hu.Training(weights), hu.GradientAccumulator(weights)
    total.add(weights)
    other = total + total
    work = {
        "step": lambda: training.step(hu.Adam(), weights),
        "add": lambda: total.add(weights),
        "merge": lambda: total.merge(other),
        "mean": total.mean,
        "pickle": total._handle.pack,
        "normal": lambda: hu.Seed(1).normal(50_000),
    }[name]
    heard = threading.Event()

    def repeat():
        for _ in range(5000):
            if heard.is_set():
                return True
            work()
        return False

    # With so long an interval, the other thread lets this one run only by releasing the GIL itself.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            future = pool.submit(repeat)
            heard.set()
            assert future.result()
    finally:
        sys.setswitchinterval(interval)
