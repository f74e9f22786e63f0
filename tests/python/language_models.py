"""Tiny seeded language models as transformers gives them, and their inputs as a tokenizer does."""

import torch
import transformers as tf

VOCABULARY = 48
_TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
#: Weights of the usual 0.02 would leave the attention of so narrow a model uniform, and its faults unseen.
DECODER = _TOKENS | {
    "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "head_dim": 4, "max_position_embeddings": 32, "initializer_range": 0.3,
}  # fmt: skip
_WINDOWED = DECODER | {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
_GEMMA = _WINDOWED | {"query_pre_attn_scalar": 4}
_GPT2 = _TOKENS | {
    "n_embd": 16, "n_layer": 2, "n_head": 4, "n_positions": 32, "initializer_range": 0.3,
    "resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0,
}  # fmt: skip
_T5 = _TOKENS | {
    "d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 2, "num_heads": 4, "dropout_rate": 0,
    "relative_attention_num_buckets": 8, "relative_attention_max_distance": 20, "decoder_start_token_id": 0,
}  # fmt: skip
_WHISPER = _TOKENS | {
    "d_model": 16, "num_mel_bins": 6, "max_source_positions": 5, "max_target_positions": 32, "init_std": 0.3,
    "encoder_layers": 1, "encoder_attention_heads": 4, "encoder_ffn_dim": 24, "decoder_start_token_id": 1,
    "decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 24,
}  # fmt: skip

#: By transformers' name for each: the class that makes it with its head, and its configuration.
FAMILIES = {
    "llama": (tf.AutoModelForCausalLM, DECODER),
    "qwen2": (tf.AutoModelForCausalLM, DECODER),
    "qwen3": (tf.AutoModelForCausalLM, DECODER),
    "gemma": (tf.AutoModelForCausalLM, DECODER),
    "gemma2": (tf.AutoModelForCausalLM, _GEMMA | {"attn_logit_softcapping": 5.0}),
    "gemma3_text": (tf.AutoModelForCausalLM, _GEMMA),
    "gpt2": (tf.AutoModelForCausalLM, _GPT2),
    "t5": (tf.AutoModelForSeq2SeqLM, _T5),
    "whisper": (tf.AutoModelForSpeechSeq2Seq, _WHISPER),
}


def build(family, dtype=torch.float32, attention=None, **changes):
    """In eval mode, with SDPA where it can. A family that is not listed is taken for one like Llama."""
    maker, settings = FAMILIES.get(family, FAMILIES["llama"])
    torch.manual_seed(1)
    module = maker.from_config(
        tf.AutoConfig.for_model(family, **settings | changes), dtype=dtype, attn_implementation=attention
    )
    # Norms start as ones and biases as zeros, which would hide a fault in their use.
    for vector in (each for each in module.parameters() if each.ndim == 1):
        vector.detach().add_(torch.randn_like(vector) / 8)
    return module.eval()


def prefill(family, dtype=torch.float32, padding="right", labels=False):
    """Two sequences, of six tokens and of four."""
    ids = torch.tensor([[1, 9, 17, 33, 21, 5], [1, 40, 12, 7, 0, 0]])
    if padding == "left":
        ids[1] = ids[1].roll(2)
    inputs = {"input_ids": ids, "attention_mask": (ids != 0).long()}
    if family == "whisper":
        inputs = {"input_features": torch.randn(2, 6, 10, generator=torch.manual_seed(2)).to(dtype)}
    if labels:
        inputs["labels"] = ids.masked_fill(ids == 0, -100)
    elif family in ("t5", "whisper"):
        inputs["decoder_input_ids"] = ids[:, -4:].flip(0)
    return tf.BatchEncoding(inputs)


def decoding_step(module, inputs):
    """The inputs of the call that follows a prefill, as `generate` makes it."""
    with torch.no_grad():
        result = module(**inputs)
    tokens, step = result.logits[:, -1:].argmax(-1), {"cache": result.cache}
    if module.config.is_encoder_decoder:
        encoded = tf.modeling_outputs.BaseModelOutput(result.encoder_last_hidden_state)
        mask = {name: inputs[name] for name in inputs if name == "attention_mask"}
        return step | mask | {"decoder_input_ids": tokens, "encoder_outputs": encoded}
    mask = torch.cat([inputs["attention_mask"], torch.ones_like(tokens)], 1)
    return step | {"input_ids": tokens, "attention_mask": mask}
