"""A Llama with 135M parameters, in bfloat16, on 16 sequences of 1,024 tokens. Its weights are random."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM


def get_model() -> torch.nn.Module:
    config = LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        rms_norm_eps=1e-5,
        tie_word_embeddings=True,
        use_cache=False,
    )
    return LlamaForCausalLM(config).to(torch.bfloat16)


def get_inputs() -> tuple[torch.Tensor]:
    return (torch.randint(49152, (16, 1024)),)
