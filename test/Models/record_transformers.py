"""Records what Transformers computes, for PretrainedTest.

    record_transformers.py small test/Models/transformers
    record_transformers.py real test/Models/transformers MODELS
    record_transformers.py compare FOLDER FOLDER   # two folders give the same logits

Its other actions are the checks of tools/check-pretrained.
"""

import json
import sys
from pathlib import Path

import numpy
import torch
import transformers as hf
from safetensors.torch import save_file

GPT = {"vocab_size": 40, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.4}
LLAMA = {
    **GPT,
    "hidden_size": 16,
    "intermediate_size": 12,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 32,
}
SMALL = {
    "gpt2": hf.GPT2Config(
        **GPT, n_layer=2, n_embd=8, n_head=2, n_positions=32, layer_norm_epsilon=0.01
    ),
    "gpt-neo": hf.GPTNeoConfig(
        **GPT,
        num_layers=2,
        hidden_size=8,
        num_heads=2,
        max_position_embeddings=32,
        window_size=3,
        attention_types=[[["global", "local"], 1]],
    ),
    "gpt-j": hf.GPTJConfig(
        **GPT, n_layer=2, n_embd=12, n_head=2, n_inner=8, rotary_dim=4, n_positions=32
    ),
    "llama": hf.LlamaConfig(
        **LLAMA,
        head_dim=8,
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": 100.0,
            "factor": 4.0,
            "low_freq_factor": 0.5,
            "high_freq_factor": 2.0,
            "original_max_position_embeddings": 16,
        },
    ),
    "llama-tied": hf.LlamaConfig(
        **LLAMA,
        tie_word_embeddings=True,
        rms_norm_eps=0.01,
        rope_parameters={"rope_type": "linear", "rope_theta": 50.0, "factor": 2.0},
    ),
    "t5": hf.T5Config(
        vocab_size=40,
        d_model=8,
        d_kv=6,
        d_ff=12,
        num_layers=2,
        num_heads=2,
        decoder_start_token_id=0,
    ),
}
STORED = {"gpt-j": torch.float16, "llama": torch.bfloat16}


def class_for(config):
    return (
        hf.AutoModelForSeq2SeqLM
        if config.is_encoder_decoder
        else hf.AutoModelForCausalLM
    )


def load(folder):
    model, report = class_for(hf.AutoConfig.from_pretrained(folder)).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    return model.eval()


def logits_of(model, inputs, targets):
    labels = {"labels": targets} if model.config.is_encoder_decoder else {}
    return model(inputs, **labels).logits


def record(folder, path, tokens, prompt, count):
    model = load(folder)
    inputs, targets = tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()
    logits = logits_of(model, inputs, targets)
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
    loss.backward()
    norm = sum(p.grad.double().square().sum() for p in model.parameters()).sqrt()
    facts = {"inputs": inputs.int(), "targets": targets.int()}
    facts |= {"loss": loss.detach(), "norm": norm.float()}
    if not model.config.is_encoder_decoder:
        model.generation_config.eos_token_id = None
        text = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            do_sample=False,
            max_new_tokens=count,
        )
        facts |= {"prompt": prompt[0].int(), "greedy": text[0, prompt.shape[1] :].int()}
    save_file(facts, path)


def record_small(out):
    for name, config in SMALL.items():
        model = class_for(config).from_config(config)
        with torch.no_grad():
            for parameter in model.parameters():
                parameter += 0.1 * torch.randn_like(parameter)
        shard = "5KB" if name == "llama" else "1GB"
        model.to(STORED.get(name, torch.float32)).save_pretrained(
            out / name, max_shard_size=shard
        )
        (out / name / "generation_config.json").unlink()
        tokens = torch.randint(40, (4, 21))
        record(out / name, out / f"{name}.safetensors", tokens, tokens[:1, :5], 20)


def record_real(out, models):
    text = (Path(__file__).parents[2] / "LICENSE").read_text()
    for name in ("gpt2", "t5-small"):
        encode = hf.AutoTokenizer.from_pretrained(models / name).encode
        tokens = torch.tensor(encode(" ".join(text.split()[:300]))[:260]).view(4, 65)
        prompt = torch.tensor([encode("The weaver sat down at the loom and")])
        record(models / name, out / f"real-{name}.safetensors", tokens, prompt, 50)


def compare(first, second):
    tokens = torch.randint(40, (2, 16))
    torch.testing.assert_close(
        *(logits_of(load(f), tokens, tokens) for f in (first, second))
    )


def falls(metrics):
    losses = [json.loads(line)["loss"] for line in metrics.read_text().splitlines()]
    first, last = numpy.mean(losses[:16]), numpy.mean(losses[-16:])
    print(f"the mean loss of 16 steps goes from {first:.3f} to {last:.3f}")
    assert last < 0.9 * first


def improves(original, tuned, tokens):
    ids = torch.from_numpy(numpy.load(tokens)[:1024]).long().view(16, 64)
    with torch.no_grad():
        before, after = (
            load(f)(ids, labels=ids).loss.item() for f in (original, tuned)
        )
    print(f"Transformers' loss goes from {before:.3f} to {after:.3f}")
    assert after < 0.9 * before


if __name__ == "__main__":
    torch.manual_seed(0)
    actions = {"small": record_small, "real": record_real, "compare": compare}
    actions |= {"falls": falls, "improves": improves}
    actions[sys.argv[1]](*map(Path, sys.argv[2:]))
