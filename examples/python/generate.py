"""Streams text from a Llama-style model, given its Hugging Face name or its folder.

    python generate.py "Why is the sky blue?" --model HuggingFaceTB/SmolLM2-135M-Instruct
    tsr-launch -n 8 python generate.py "Why is the sky blue?" --model ./Llama-3.1-70B-Instruct

Several ranks share each layer by tensor parallelism. It needs the packages tokenizers,
huggingface_hub and jinja2.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

import numpy as np

import tessera as ts
from tessera import dist, nn

PROMPT_CHUNK = 256  # tokens of the prompt that go through the model at once


def find_model(name):
    if Path(name).is_dir():
        return Path(name)
    if Path(name).exists() or name.startswith((".", "/")):
        raise ValueError(f"{name} is not a folder; --model takes one, or a Hugging Face name")
    from huggingface_hub import snapshot_download  # type: ignore

    files = ["*config.json", "tokenizer.json", "chat_template.jinja", "model*.safetensors*"]
    return Path(snapshot_download(name, allow_patterns=files, ignore_patterns="*/*"))


def read_json(path, is_needed=False):
    try:
        return json.loads(path.read_bytes()) if is_needed or path.exists() else {}
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None


def rotary_frequencies(config, width):
    rope = config | (config.get("rope_scaling") or config.get("rope_parameters") or {})
    kind = rope.get("rope_type", rope.get("type", "default"))
    frequencies = rope.get("rope_theta", 10000) ** -(np.arange(0, width, 2) / width)
    if kind == "default":
        return frequencies
    if kind == "linear":
        return frequencies / rope["factor"]
    if kind == "llama3":  # Only the slow rotations are stretched.
        turns = frequencies * rope["original_max_position_embeddings"] / (2 * np.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        return frequencies * (kept + (1 - kept) / rope["factor"])
    raise ValueError(f"the rope scaling {kind!r} is not supported; linear and llama3 are")


class Llama:
    """A model, with a cache of the keys and values of `capacity` positions."""

    def __init__(self, folder, capacity, mesh, dtype=None):
        config = read_json(folder / "config.json", is_needed=True)
        kind = config.get("model_type")
        if kind not in ("llama", "mistral", "qwen2"):
            raise ValueError(f"the model's type is {kind!r}, and not llama, mistral or qwen2")
        if config.get("quantization_config") or config.get("hidden_act", "silu") != "silu":
            raise ValueError("quantized weights and activations other than silu are not supported")
        window = config.get("use_sliding_window", True) and config.get("sliding_window")
        if window and capacity > window:
            raise ValueError(f"{capacity} tokens exceed the model's sliding window of {window}")
        heads, self.eps = config["num_attention_heads"], config["rms_norm_eps"]
        groups = config.get("num_key_value_heads") or heads
        self.width = width = config.get("head_dim") or config["hidden_size"] // heads
        self.frequencies = ts.asarray(rotary_frequencies(config, width), ts.float32)

        # "tp:64" cuts only at multiples of 64, so a rank has whole heads, with their keys.
        layouts = {
            "*.q_proj.*": f"tp:{width * heads // groups}",
            "*.[kv]_proj.*": f"tp:{width}",
            "*.o_proj.weight": f"*,tp:{width * heads // groups}",
            "*.gate_proj.*": "tp",
            "*.up_proj.*": "tp",
            "*.down_proj.weight": "*,tp",
            "*embed_tokens.weight": "tp",
            "lm_head.weight": "tp",
        }
        self.weights = ts.load_all(folder, layouts=layouts, mesh=mesh, dtype=dtype)
        self.head = "model.embed_tokens" if config.get("tie_word_embeddings") else "lm_head"
        dtype = self.weights["model.embed_tokens.weight"].dtype
        self.caches = [
            [dist.tensor((1, capacity, groups, width), "*,*,tp", mesh, dtype) for _ in "kv"]
            for _ in range(config["num_hidden_layers"])
        ]

    def linear(self, x, name):
        return nn.dense(x, self.weights[f"{name}.weight"].T, self.weights.get(f"{name}.bias"))

    def norm(self, x, name):
        return nn.rms_norm(x, self.weights[f"{name}.weight"], eps=self.eps)

    def logits(self, tokens, start):
        """Puts tokens in the cache from the position `start` on, and scores the next token."""
        places = start + ts.arange(len(tokens))
        h = self.weights["model.embed_tokens.weight"][tokens]
        for number, (keys, values) in enumerate(self.caches):
            layer = f"model.layers.{number}"
            x = self.norm(h, f"{layer}.input_layernorm")
            q, k, v = (
                self.linear(x, f"{layer}.self_attn.{part}_proj").reshape(1, len(h), -1, self.width)
                for part in "qkv"
            )
            q, k = (nn.rotary(each, places, frequencies=self.frequencies) for each in (q, k))
            keys[:, places], values[:, places] = k, v
            x = nn.attention(q, keys, values, causal=True, start=start).reshape(len(h), -1)
            h = h + self.linear(x, f"{layer}.self_attn.o_proj")
            x = self.norm(h, f"{layer}.post_attention_layernorm")
            gate, up = (self.linear(x, f"{layer}.mlp.{part}_proj") for part in ("gate", "up"))
            h = h + self.linear(nn.silu(gate) * up, f"{layer}.mlp.down_proj")
        return self.linear(self.norm(h[-1:], "model.norm"), self.head)


def generate(model, prompt, count, seed=0, **sampling):
    """Yields `count` tokens. Each is read while the next one is being computed."""
    random, position = ts.random.default_rng(seed), ts.asarray(0)

    @ts.jit
    def step(tokens):
        logits = model.logits(tokens, position)
        position[...] += len(tokens)
        return nn.sample(logits, random, **sampling)

    for first in range(0, len(prompt), PROMPT_CHUNK):
        token = step(ts.asarray(prompt[first : first + PROMPT_CHUNK]))
    for left in reversed(range(count)):
        following = step(token) if left else None
        yield token.item()
        token = following


def encode(folder, tokenizer, text, system=None, raw=False):
    """The tokens of a prompt, in the model's chat template if it has one."""
    config, file = read_json(folder / "tokenizer_config.json"), folder / "chat_template.jinja"
    template = file.read_text("utf-8") if file.exists() else config.get("chat_template")
    if raw or not template:
        if system:
            raise ValueError("a system message needs a model with a chat template, and no --raw")
        return tokenizer.encode(text).ids
    from jinja2.sandbox import ImmutableSandboxedEnvironment  # type: ignore

    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}["default"]
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    messages = [{"role": "system", "content": system}] if system else []
    text = jinja.from_string(template).render(
        {
            k: v["content"] if isinstance(v, dict) else v
            for k, v in config.items()
            if k[-6:] == "_token"
        },
        messages=[*messages, {"role": "user", "content": text}],
        add_generation_prompt=True,
        tools=None,
        strftime_now=time.strftime,
        raise_exception=sys.exit,
    )
    return tokenizer.encode(text, add_special_tokens=False).ids


def utf8_text(argument):
    return os.fsencode(argument).decode()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", type=utf8_text)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--system", type=utf8_text, help="a system message")
    parser.add_argument("--raw", action="store_true", help="continue the prompt, with no template")
    parser.add_argument("--max-tokens", type=int, default=256)
    parser.add_argument("--temperature", type=float, default=0, help="by default 0, for greedy")
    parser.add_argument("--top-k", type=int)
    parser.add_argument("--top-p", type=float, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", choices=["f32", "bf16", "f16"], help="by default the file's")
    args = parser.parse_args()
    from tokenizers import Tokenizer  # type: ignore
    from tokenizers.decoders import DecodeStream  # type: ignore

    folder = find_model(args.model)
    tokenizer = Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())
    tokenizer.no_truncation()
    tokenizer.no_padding()
    prompt = encode(folder, tokenizer, args.prompt, args.system, args.raw)
    config = read_json(folder / "config.json") | read_json(folder / "generation_config.json")
    stops = np.ravel(config.get("eos_token_id")).tolist()
    count = min(args.max_tokens, config.get("max_position_embeddings", np.inf) - len(prompt))
    if not prompt:
        raise ValueError("the prompt is empty")
    if count < 1:
        raise ValueError(f"after {len(prompt)} tokens, the context or --max-tokens allows no more")
    model = Llama(folder, len(prompt) + count, dist.mesh("tp"), args.dtype)

    stream = DecodeStream(skip_special_tokens=True)  # holds back the parts of a character
    for token in prompt:  # A space may depend on what comes before it.
        stream.step(tokenizer, token)
    times = []
    sampling = {"temperature": args.temperature, "top_k": args.top_k, "top_p": args.top_p}
    for token in generate(model, prompt, count, args.seed, **sampling):
        times.append(time.perf_counter())
        if token in stops:
            break
        ts.print(stream.step(tokenizer, token) or "", end="", flush=True)
    ts.print()
    if len(times) > 2:  # The first tokens wait for the prompt and for the compiler.
        rate = (len(times) - 2) / (times[-1] - times[1])
        ts.print(f"{len(times)} tokens, {rate:.0f} a second", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except KeyError as error:
        sys.exit(f"generate.py: the model's files have no {error}")
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"generate.py: {error}")
