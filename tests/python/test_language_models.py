"""Whole language models, as transformers gives them: honest ones pass, and a fault is placed at its layer."""

import copy

import pytest
import torch
import transformers as tf
from language_models import FAMILIES, build, decoding_step, prefill
from torch import bfloat16, float16, float32

import halfulp as hu

#: A family, its dtype and attention, the side of its padding, and whether autocast is on.
TRAINING = [
    ("llama", bfloat16, "sdpa", "right", False),
    ("qwen2", float32, "sdpa", "left", True),
    ("qwen3", float16, "eager", "right", False),
    ("gemma", float32, "eager", "left", False),
    ("gemma2", bfloat16, "eager", "right", False),
    ("gemma3_text", float32, "sdpa", "right", True),
    ("gpt2", float32, "eager", "right", True),
    ("t5", bfloat16, "sdpa", "right", False),
    ("whisper", float32, "sdpa", "right", True),
]


@pytest.mark.parametrize(("family", "dtype", "attention", "padding", "autocast"), TRAINING)
def test_an_honest_training_step_passes(family, dtype, attention, padding, autocast):
    module, inputs = build(family, dtype, attention).train(), prefill(family, dtype, padding, labels=True)
    with torch.autocast("cpu", enabled=autocast):
        report = hu.check(module, inputs, against="torch", grad="loss")
    assert report.passed, report
    judged = {each.name for each in report.findings}
    trained = (name for name, each in module.named_parameters() if each.requires_grad)
    assert {"loss", "logits", *(f"grad/{name}" for name in trained)} <= judged
    assert report["logits"].type.dtype == hu.arrays.dtype_name(bfloat16 if autocast else dtype)


def test_a_state_in_f32_whose_rows_each_share_one_narrow_rounding_passes():
    torch.manual_seed(0)
    config = tf.MambaConfig(vocab_size=48, hidden_size=16, num_hidden_layers=2, initializer_range=0.3)
    module = tf.AutoModelForCausalLM.from_config(config, dtype=bfloat16).eval()
    report = hu.check(module, prefill("llama", padding="left"), against="torch")
    assert report.passed and any("recurrent_states" in each.name for each in report.findings), report


@pytest.mark.parametrize("family", FAMILIES)
def test_an_honest_decoding_step_passes_and_leaves_its_cache_alone(family):
    module = build(family, bfloat16)
    step = decoding_step(module, prefill(family, bfloat16, "left"))
    expected = module(**copy.deepcopy(step)).logits
    report = hu.check(module, step, against="torch")
    assert report.passed, report
    assert any(each.name.endswith("layers_1_keys") for each in report.findings)
    assert torch.equal(module(**step).logits, expected)


@pytest.mark.parametrize(("family", "is_static"), [("gemma2", False), ("gemma3_text", True), ("llama", True)])
def test_an_imported_decoding_step_gives_the_logits_and_the_cache_for_other_inputs(family, is_static):
    module = build(family)

    def step(padding):
        cache = {"cache": tf.StaticCache(module.config, max_cache_len=8)} if is_static else {}
        return decoding_step(module, prefill(family, padding=padding) | cache)

    model, other = hu.from_torch(module, step("right")), step("left")
    run, expected = model.run(other), module(**other)
    torch.testing.assert_close(hu.to_torch(run["logits"]), expected.logits)
    for at, layer in enumerate(expected.cache.layers):
        assert f"cache_layers_{at}_keys" in model.input_names
        keys = run[f"model.layers.{at}.self_attn:cache_layers_{at}_keys"]
        torch.testing.assert_close(hu.to_torch(keys), layer.keys)


def test_a_base_model_imported_without_padding_follows_a_mask_that_has_some():
    module, padded = build("llama").model, prefill("llama", padding="left")
    model = hu.from_torch(module, {**padded, "attention_mask": torch.ones(2, 6, dtype=torch.long)})
    found = hu.to_torch(model.run(padded)["last_hidden_state"])
    torch.testing.assert_close(found, module(**padded).last_hidden_state)


def test_hidden_states_and_attentions_are_outputs():
    inputs = {**prefill("gpt2"), "output_hidden_states": True, "output_attentions": True}
    report = hu.check(build("gpt2", attention="eager"), inputs, against="torch")
    assert report.passed, report
    assert report["hidden_states_2"].verdict.passed and report["attentions_1"].verdict.passed


def test_dropout_is_refused_with_its_remedy():
    with pytest.raises(hu.UnsupportedError, match=r"in 'transformer\.drop'.*call module\.eval\(\) first"):
        hu.check(build("gpt2", embd_pdrop=0.1).train(), prefill("gpt2"), against="torch")


def scaled(attribute, factor):
    return lambda layer: setattr(layer, attribute, getattr(layer, attribute) * factor)


def scaled_result(layer):
    layer.forward = lambda x, forward=layer.forward: forward(x) * 1.02


def scaled_backward(layer):
    def forward(x, honest=layer.forward):
        result = honest(x)
        result.register_hook(lambda gradient: gradient * 1.05)
        return result * 1

    layer.forward = forward


def another_theta(layer):
    config = copy.deepcopy(layer.config)
    config.rope_parameters["rope_theta"] *= 4
    angles = tf.models.llama.modeling_llama.LlamaRotaryEmbedding(config)

    def replace(_, arguments, keywords):
        tables = angles(keywords["hidden_states"], torch.arange(6)[None])
        return arguments, keywords | {"position_embeddings": tables}

    layer.register_forward_pre_hook(replace, with_kwargs=True)


def leaking_mask(layer):
    def replace(_, arguments, keywords):
        mask = keywords["attention_mask"].clone()
        mask[:, :, 2, 3] = True
        return arguments, keywords | {"attention_mask": mask}

    layer.register_forward_pre_hook(replace, with_kwargs=True)


#: A family, the submodule that gets the fault, the fault, and the kind of call that shows it.
FAULTS = [
    ("llama", "model.layers.1.self_attn", another_theta, "prefill"),
    ("qwen2", "model.layers.0.self_attn", leaking_mask, "prefill"),
    ("qwen3", "model.layers.1.mlp.act_fn", scaled_backward, "training"),
    ("gemma", "model.layers.0.mlp.act_fn", scaled_result, "autocast"),
    ("gemma2", "model.layers.1.self_attn", scaled("attn_logit_softcapping", 1.5), "prefill"),
    ("gemma3_text", "model.layers.0.self_attn", scaled("scaling", 1.05), "decoding"),
    ("gpt2", "transformer.h.1.attn", scaled("scaling", 1.05), "prefill"),
    ("t5", "decoder.block.1.layer.1.EncDecAttention", scaled("scaling", 1.05), "decoding"),
    ("whisper", "model.encoder.layers.0.self_attn", scaled("scaling", 1.05), "prefill"),
]


@pytest.mark.parametrize(("family", "path", "plant", "call"), FAULTS, ids=[each[0] for each in FAULTS])
def test_a_planted_fault_is_placed_at_its_layer(family, path, plant, call):
    dtype = float32 if call == "autocast" else bfloat16
    module, inputs = build(family, dtype), prefill(family, dtype, labels=call == "training")
    inputs = decoding_step(module, inputs) if call == "decoding" else inputs
    patched = copy.deepcopy(module)
    plant(patched.get_submodule(path))
    with torch.autocast("cpu", enabled=call == "autocast"):
        report = hu.check(module, inputs, against=patched, grad="loss" if call == "training" else None)
    assert report.verdict.is_fault, report
    # A wrong backward shows in the gradient by what the layer read, which a sibling gave.
    place = path.rpartition(".")[0] if call == "training" else path
    faults = [each.name for each in report.findings if each.verdict.is_fault]
    assert all(name.removeprefix("grad/").startswith(place) for name in faults), report
