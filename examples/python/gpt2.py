"""Trains or fine-tunes GPT-2 on a text file, and resumes if it is stopped and run again.

    python gpt2.py book.txt --model distilbert/distilgpt2 --batch 4 --length 128 --out tuned
    tsr-launch -n 72 python gpt2.py corpus.txt --from-scratch --mesh dp=8,tp=9 --precision bf16

The result is a folder that transformers can load. It needs the packages tokenizers and
huggingface_hub, unless the model is a folder and the text is a .npy file of tokens.
"""

import argparse
import json
import math
import re
import sys
import time
import unicodedata
import zlib
from pathlib import Path

import numpy as np

import tessera as ts
from tessera import dist, nn

TYPES = {"f32": ts.float32, "bf16": ts.bfloat16, "fp8": ts.f8_e4m3}
STOPPED = 75  # the exit status that asks to be run again


def find_model(name, needs_weights=True):
    if Path(name).is_dir():
        return Path(name)
    if Path(name).exists() or name.startswith((".", "/")):
        raise ValueError(f"{name} is not a folder; --model takes one, or a Hugging Face name")
    from huggingface_hub import snapshot_download  # type: ignore

    files = ["config.json", "tokenizer*.json"] + ["model*.safetensors*"] * needs_weights
    return Path(snapshot_download(name, allow_patterns=files, ignore_patterns="*/*"))


def read_tokens(path, folder, encoding):
    if path.suffix == ".npy":
        try:
            return np.lib.format.open_memmap(path, "r").ravel()
        except ValueError as error:
            raise ValueError(f"{path} is not an array of NumPy: {error}") from None
    from tokenizers import Tokenizer  # type: ignore

    tokenizer = Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())
    tokenizer.no_truncation()
    tokenizer.no_padding()
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
        if "\0" in text:
            raise UnicodeError("it has null characters")
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} is not text in {encoding} ({error}); give --encoding") from None
    # The tokenizer takes over 100 bytes for each character, so it gets pieces that end with words.
    text = unicodedata.normalize("NFC", text).rstrip() + "\n"
    pieces = (piece[0] for piece in re.finditer(r".{1,20000}\s*\S*", text, re.DOTALL))
    ids = (tokenizer.encode(piece, add_special_tokens=False).ids for piece in pieces)
    return np.concatenate([np.array(each, np.int32) for each in ids])


class GPT2:
    """Its parameters have their published names, but c_attn is three layers: q, k and v."""

    def __init__(self, folder, mesh, precision="f32", seed=None):
        """With a seed, the parameters are random."""
        try:
            self.config = config = json.loads((folder / "config.json").read_bytes())
        except ValueError as error:
            raise ValueError(f"{folder}/config.json is not JSON: {error}") from None
        usual = {"activation_function": "gelu_new", "tie_word_embeddings": True}
        usual |= {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}
        if config.get("model_type") != "gpt2":
            raise ValueError(f"the model's type is {config.get('model_type')!r}, and not gpt2")
        for key in usual:
            if config.get(key, usual[key]) != usual[key]:
                raise ValueError(f"{key} is {config[key]!r}, and only {usual[key]!r} is supported")
        self.mesh, self.dtype = mesh, TYPES[precision]

        width, inner = config["n_embd"], config.get("n_inner") or 4 * config["n_embd"]
        heads = f"tp:{width // config['n_head']}"  # cuts only between heads
        plan = {  # shapes and layouts
            "wte.weight": ((config["vocab_size"], width), "tp,*"),
            "wpe.weight": ((config["n_positions"], width), "*,*"),
        }

        def add_layer(name, shape, *axes):
            plan[f"{name}.weight"] = shape, ",".join(axes)
            plan[f"{name}.bias"] = shape[-1:], axes[-1]

        for number in range(config["n_layer"]):
            for part in "qkv":
                add_layer(f"h.{number}.attn.{part}", (width, width), "*", heads)
            add_layer(f"h.{number}.attn.c_proj", (width, width), heads, "*")
            add_layer(f"h.{number}.mlp.c_fc", (width, inner), "*", "tp")
            add_layer(f"h.{number}.mlp.c_proj", (inner, width), "tp", "*")
            add_layer(f"h.{number}.ln_1", (width,), "*")
            add_layer(f"h.{number}.ln_2", (width,), "*")
        add_layer("ln_f", (width,), "*")
        values = self.published(folder) if seed is None else self.random(plan, seed)
        for name, (shape, _) in plan.items():
            if values[name].shape != shape:
                raise ValueError(f"{name} is {values[name].shape}, but config.json says {shape}")
        self.params = {name: dist.shard(values[name], plan[name][1], mesh) for name in plan}

    def published(self, folder):
        values: dict[str, ts.Tensor] = {}
        for name, value in ts.load_all(folder, dtype=ts.float32).items():
            name = name.removeprefix("transformer.")
            if "c_attn" in name:
                names = (name.replace("c_attn", part) for part in "qkv")
                values |= zip(names, ts.split(value, 3, axis=-1), strict=True)
            else:
                values[name] = value
        return values

    def random(self, plan, seed):
        random, values = ts.random.default_rng(seed), {}
        for name, (shape, _) in plan.items():
            spread = 0.02 / math.sqrt(2 * self.config["n_layer"] if "c_proj" in name else 1)
            if len(shape) == 2:
                values[name] = random.normal(0, spread, shape, ts.float32)
            else:
                values[name] = ts.full(shape, name.endswith("weight"), ts.float32)
        return values

    def save(self, path):
        values = dict(self.params)
        for name in [name for name in values if ".q." in name]:
            parts = [values.pop(name.replace(".q.", f".{part}.")) for part in "qkv"]
            values[name.replace(".q.", ".c_attn.")] = ts.concat(parts, axis=-1)
        ts.save(path, {"transformer": values}, {"format": "pt"})

    def logits(self, params, tokens):
        def dense(x, name):
            return nn.dense(x, params[f"{name}.weight"], params[f"{name}.bias"], dtype=self.dtype)

        def norm(x, name):
            eps = self.config.get("layer_norm_epsilon", 1e-5)
            return nn.layer_norm(x, params[f"{name}.weight"], params[f"{name}.bias"], eps=eps)

        h = params["wte.weight"][tokens] + params["wpe.weight"][: tokens.shape[1]]
        by_head = (*tokens.shape, self.config["n_head"], -1)
        for layer in (f"h.{number}" for number in range(self.config["n_layer"])):
            x = norm(h, f"{layer}.ln_1")
            q, k, v = (dense(x, f"{layer}.attn.{part}").reshape(by_head) for part in "qkv")
            x = nn.attention(q, k, v, causal=True).reshape(h.shape)
            h = h + dense(x, f"{layer}.attn.c_proj")
            x = dense(norm(h, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
            h = h + dense(nn.gelu(x, "tanh"), f"{layer}.mlp.c_proj")
        # The last product is the most sensitive to rounding, so it never has 8 bits.
        dtype = ts.float32 if self.dtype == ts.float32 else ts.bfloat16
        return nn.dense(norm(h, "ln_f"), params["wte.weight"].T, dtype=dtype)


def make_step(model):
    """Returns an optimizer, and a function that trains on rows of tokens and gives their loss."""
    optimizer = ts.optim.AdamW(
        model.params, betas=(0.9, 0.95), weight_decay=lambda x: 0.1 if x.ndim == 2 else 0.0
    )

    def loss(params, rows):
        return nn.cross_entropy(model.logits(params, rows[:, :-1]), rows[:, 1:])

    @ts.jit
    def step(rows, rate):
        value, gradients = ts.value_and_grad(loss)(model.params, dist.shard(rows, "dp", model.mesh))
        optimizer.lr = rate
        optimizer.update(ts.optim.clip_by_norm(gradients, 1.0))
        return value

    return optimizer, step


def batch_at(number, tokens, args):
    """It depends only on the step's number, so that a run resumes exactly."""
    random = np.random.default_rng([args.seed, number])
    starts = random.integers(len(tokens) - args.length, size=(args.batch, 1))
    return tokens[starts + np.arange(args.length + 1)].astype(np.int64)


def rate_at(number, args):
    """It rises for a twentieth of the steps, and falls to a tenth along a cosine."""
    rise = min(1, (number + 1) / (1 + args.steps // 20))
    return args.lr * rise * (0.55 + 0.45 * math.cos(math.pi * number / args.steps))


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def mesh_sizes(text):
    sizes = dict(part.strip().partition("=")[::2] for part in text.split(","))
    if not sizes.keys() <= {"dp", "tp"} or not all(map(str.isdecimal, sizes.values())):
        raise argparse.ArgumentTypeError("the axes are dp and tp, with sizes, as in dp=8,tp=9")
    return positive(sizes.get("dp", 1)), positive(sizes.get("tp", 1))


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path, help="a text file, or a .npy file of tokens")
    parser.add_argument("--encoding", default="utf-8", help="the text's; by default utf-8")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--from-scratch", action="store_true", help="start from random weights")
    parser.add_argument("--mesh", type=mesh_sizes, help="such as dp=8,tp=9; by default all is dp")
    parser.add_argument("--precision", choices=TYPES, default="f32", help="of the products")
    parser.add_argument("--steps", type=positive, default=1000)
    parser.add_argument("--batch", type=positive, default=8, help="sequences, on all ranks")
    parser.add_argument("--length", type=positive, default=256, help="tokens in a sequence")
    parser.add_argument("--lr", type=float, help="by default 5e-5, or 6e-4 from scratch")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("gpt2-run"), help="the run's folder")
    parser.add_argument("--save-every", type=positive, default=200, help="steps")
    parser.add_argument("--log-every", type=positive, default=1, help="steps")
    args = parser.parse_args(arguments)
    args.lr = args.lr if args.lr is not None else 6e-4 if args.from_scratch else 5e-5
    return args


def main():
    args = parse()
    folder = find_model(args.model, not args.from_scratch)
    tokens = read_tokens(args.text, folder, args.encoding)
    if len(tokens) <= args.length:
        raise ValueError(f"{args.text} has {len(tokens)} tokens; --length must be less than that")
    mesh = dist.mesh(("dp", "tp"), args.mesh or (ts.runtime.rank_count(), 1))
    model = GPT2(folder, mesh, args.precision, args.seed if args.from_scratch else None)
    if args.length > model.config["n_positions"]:
        raise ValueError(f"this model takes a --length of up to {model.config['n_positions']}")
    if (
        tokens.dtype.kind not in "iu"
        or tokens.min() < 0
        or tokens.max() >= model.config["vocab_size"]
    ):
        raise ValueError(f"tokens must be integers from 0 to {model.config['vocab_size'] - 1}")
    optimizer, step = make_step(model)
    if ts.runtime.is_dry_run():  # It plans one step, and touches no files.
        step(batch_at(0, tokens, args), args.lr)
        return 0

    args.out.mkdir(parents=True, exist_ok=True)
    checkpoint = args.out / "checkpoint.safetensors"
    tensors = {"params": model.params, "optimizer": optimizer.state}
    run = {"text": zlib.crc32(tokens), "from_scratch": args.from_scratch}
    saved = ts.restore(checkpoint, tensors) or run | {"step": 0}
    if saved | run != saved:
        raise ValueError(f"{args.out} has a run with another text or start; give another --out")
    done = shown = saved["step"]
    ts.print(f"{len(tokens)} tokens; {'resuming after' if done else 'starting at'} step {done}")

    clock = time.perf_counter()
    while done < args.steps and not ts.runtime.stop_requested():
        loss = step(batch_at(done, tokens, args), rate_at(done, args))
        done += 1
        saves = done % args.save_every == 0 and done < args.steps
        if saves or done % args.log_every == 0 or done == args.steps:
            if not math.isfinite(loss):
                raise ValueError(f"the loss is {loss} at step {done}; try a lower --lr")
            seconds = (time.perf_counter() - clock) / (done - shown)
            clock, shown = time.perf_counter(), done
            ts.print(
                f"step {done}/{args.steps}  loss {float(loss):.5f}  "
                f"{args.batch * args.length / seconds:.0f} tokens/s  "
                f"{seconds * (args.steps - done) / 60:.1f} min left",
                flush=True,
            )
        if saves:
            ts.checkpoint(checkpoint, tensors, run | {"step": done})
    ts.checkpoint(checkpoint, tensors, run | {"step": done})
    ts.runtime.wait()
    if done < args.steps:
        ts.print(f"stopped after step {done}; the same command resumes")
        return STOPPED

    model.save(args.out / "model.safetensors")
    if ts.runtime.rank() == 0:
        for file in [folder / "config.json", *folder.glob("tokenizer*.json")]:
            (args.out / file.name).write_bytes(file.read_bytes())
    ts.runtime.wait()
    ts.print(f"the model is in {args.out}")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyError as error:
        sys.exit(f"gpt2.py: the model's files have no {error}")
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"gpt2.py: {error}")
