"""GPT-2 with 124M parameters, in bfloat16, on 16 sequences of 1,024 tokens. Its weights are random."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel


def get_model() -> torch.nn.Module:
    return GPT2LMHeadModel(GPT2Config(use_cache=False)).to(torch.bfloat16)


def get_inputs() -> tuple[torch.Tensor]:
    return (torch.randint(50257, (16, 1024)),)
