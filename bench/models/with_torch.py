"""PyTorch's sides, written for speed: joined projections, a static cache, a padded vocabulary,
cuDNN's attention and the fused optimiser.

The mode "graphs" adds CUDA graphs, which decoding always has. The mode "plain" writes attention as
sums, for the compiler to fuse, and "sums" writes the products with weights in that way too.
"""

import contextlib
import operator
import time
from typing import Any

import cases
import torch  # type: ignore
import torch._inductor.config  # type: ignore
from cases import Job, Work, timed
from safetensors.torch import load_file  # type: ignore
from torch.nn import functional  # type: ignore
from torch.nn.attention import SDPBackend, sdpa_kernel  # type: ignore

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def peak_gpu_memory() -> Any:
    return ON_GPU and torch.cuda.max_memory_allocated()


def wait(_: Any = None) -> None:
    if ON_GPU:
        torch.cuda.synchronize()


def tensor(values: Any) -> Any:
    return torch.tensor(values, device=DEVICE)


def load_weights(job: Job) -> Any:
    return load_file(job.folder / "model.safetensors", device=DEVICE)


def compiled(function: Any, job: Job, has_graphs: bool = False) -> Any:
    if job.mode == "eager":
        return function
    mode = "reduce-overhead" if has_graphs else None
    return torch.compile(function, mode=mode, fullgraph=True, dynamic=False)


def fastest_attention() -> Any:
    return sdpa_kernel(SDPBackend.CUDNN_ATTENTION) if ON_GPU else contextlib.nullcontext()


def grouped_attention(q: Any, k: Any, v: Any, mask: Any) -> Any:
    return functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


def plain_attention(q: Any, k: Any, v: Any, mask: Any) -> Any:
    k, v = k[0, :, None, None], v[0, :, None, None]
    scores = (q[0].unflatten(0, (len(k), -1))[..., None, :].float() * k).sum(-1) / q.shape[3] ** 0.5
    weights = scores.masked_fill(~mask, -1e30).softmax(-1)
    return (weights[..., None] * v).sum(-2).to(q.dtype).view(q.shape)


def plain_linear(x: Any, weight: Any) -> Any:
    if len(x) > 1:
        return functional.linear(x, weight)
    return (x.float() * weight).sum(-1).to(x.dtype)[None]


class Llama(torch.nn.Module):
    def __init__(self, job: Job, capacity: int) -> None:
        super().__init__()
        stored, config, dtype = load_weights(job), job.config, TYPES[job.precision]
        self.attend = plain_attention if job.mode in ("plain", "sums") else grouped_attention
        self.linear = plain_linear if job.mode == "sums" else functional.linear
        self.heads, self.groups = config["num_attention_heads"], config["num_key_value_heads"]
        self.width, self.eps = config["hidden_size"] // self.heads, config["rms_norm_eps"]

        def joined(prefix: str, *names: str) -> Any:
            parts = [stored[f"model.{prefix}{name}.weight"] for name in names]
            return torch.nn.Parameter(torch.cat(parts).to(dtype), requires_grad=False)

        self.words, self.norm = joined("", "embed_tokens"), joined("", "norm")
        self.layers = torch.nn.ModuleList()
        for prefix in (f"layers.{number}." for number in range(config["num_hidden_layers"])):
            layer = torch.nn.Module()
            layer.qkv = joined(prefix + "self_attn.", "q_proj", "k_proj", "v_proj")
            layer.out = joined(prefix, "self_attn.o_proj")
            layer.up = joined(prefix + "mlp.", "gate_proj", "up_proj")
            layer.down = joined(prefix, "mlp.down_proj")
            layer.first = joined(prefix, "input_layernorm")
            layer.second = joined(prefix, "post_attention_layernorm")
            for name in "keys", "values":
                layer.register_buffer(
                    name, torch.zeros(1, self.groups, capacity, self.width).to(dtype)
                )
            self.layers.append(layer)
        angles = torch.arange(capacity)[:, None] * 1e4 ** -(
            torch.arange(0, self.width, 2) / self.width
        )
        self.register_buffer("cosines", angles.cos().repeat(1, 2).to(dtype))
        self.register_buffer("sines", torch.cat([-angles.sin(), angles.sin()], 1).to(dtype))

    def forward(self, tokens: Any, places: Any) -> Any:
        h, cosines, sines = self.words[tokens], self.cosines[places], self.sines[places]
        mask = torch.arange(len(self.cosines), device=DEVICE) <= places[:, None]
        for layer in self.layers:
            x = self.linear(functional.rms_norm(h, h.shape[1:], layer.first, self.eps), layer.qkv)
            x = x.view(1, len(h), -1, self.width).transpose(1, 2)
            turned, v = x.split([self.heads + self.groups, self.groups], 1)
            turned = turned * cosines + turned.roll(self.width // 2, -1) * sines
            q, k = turned.split([self.heads, self.groups], 1)
            layer.keys.index_copy_(2, places, k)
            layer.values.index_copy_(2, places, v)
            x = self.attend(q, layer.keys, layer.values, mask)
            h = h + self.linear(x.transpose(1, 2).reshape(h.shape), layer.out)
            x = functional.rms_norm(h, h.shape[1:], layer.second, self.eps)
            gate, up = self.linear(x, layer.up).chunk(2, -1)
            h = h + self.linear(functional.silu(gate) * up, layer.down)
        logits = self.linear(
            functional.rms_norm(h[-1:], h.shape[1:], self.norm, self.eps), self.words
        )
        return logits, logits.argmax(-1), places[-1:] + 1


def decode(job: Job) -> Work:
    torch.set_grad_enabled(False)
    torch._inductor.config.coordinate_descent_tuning = ON_GPU
    torch._inductor.config.freezing = torch._inductor.config.cpp_wrapper = not ON_GPU
    prompt = tensor(cases.random_tokens(job.config))
    model = Llama(job, len(prompt) + cases.TOKENS).to(DEVICE).eval()
    step, places = compiled(model, job, ON_GPU), tensor(range(len(prompt) + 1))

    def result() -> Any:
        model(prompt[:-1], places[:-2])
        return step(prompt[-1:].clone(), places[-2:-1].clone())[0][0].tolist()

    def seconds() -> float:
        token, place = prompt[-1:], places[-1:]
        start = time.perf_counter()
        for _ in range(cases.TOKENS):
            _, token, place = step(token.clone(), place.clone())
        token.item()
        return (time.perf_counter() - start) / cases.TOKENS

    return Work(result, seconds)


def train(job: Job) -> Work:
    stored, config = load_weights(job), job.config
    p = {name.removeprefix("transformer."): value.clone() for name, value in stored.items()}
    del stored
    words, width = p["wte.weight"].shape
    p["wte.weight"] = functional.pad(p["wte.weight"], (0, 0, 0, -words % 64))
    groups = [
        {
            "params": [x.requires_grad_() for x in p.values() if x.ndim == dims],
            "weight_decay": decay,
        }
        for dims, decay in ((2, 0.1), (1, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, cases.RATE, (0.9, 0.95), fused=True)
    rows = tensor(cases.random_tokens(config))

    def dense(x: Any, name: str) -> Any:
        return functional.linear(x, p[f"{name}.weight"].T, p[f"{name}.bias"])

    def norm(x: Any, name: str) -> Any:
        return functional.layer_norm(x, (width,), p[f"{name}.weight"], p[f"{name}.bias"])

    @torch.autocast(DEVICE, torch.bfloat16, enabled=job.precision == "bf16")
    def loss(tokens: Any, targets: Any) -> Any:
        h = functional.embedding(tokens, p["wte.weight"]) + p["wpe.weight"][: tokens.shape[1]]
        for layer in (f"h.{number}" for number in range(config["n_layer"])):
            x = dense(norm(h, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
            q, k, v = x.view(*tokens.shape, 3, config["n_head"], -1).permute(2, 0, 3, 1, 4)
            x = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            h = h + dense(x.transpose(1, 2).reshape(h.shape), f"{layer}.attn.c_proj")
            x = dense(norm(h, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
            h = h + dense(functional.gelu(x, approximate="tanh"), f"{layer}.mlp.c_proj")
        logits = functional.linear(norm(h, "ln_f"), p["wte.weight"]).flatten(0, 1)
        return functional.cross_entropy(logits[:, :words], targets.flatten())

    forward = compiled(loss, job, job.mode == "graphs")

    def step() -> Any:
        with fastest_attention():
            value = forward(rows[:, :-1], rows[:, 1:])
            value.backward()
        torch.nn.utils.clip_grad_norm_(p.values(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return value

    return Work(lambda: step().item(), timed(step, wait, config["count"]))


def attend(job: Job) -> Work:
    arrays = tensor(cases.random_floats(4, *job.config["shape"])).to(TYPES[job.precision])
    *operands, cotangent = (x.transpose(1, 2).contiguous().requires_grad_() for x in arrays)

    with fastest_attention():
        output = functional.scaled_dot_product_attention(*operands, is_causal=True)

    def backward() -> Any:
        return torch.autograd.grad(output, operands, cotangent, retain_graph=True)

    return Work(
        lambda: [x[-1, -1, ::64].tolist() for x in backward()],
        timed(backward, wait, job.config["count"]),
    )


def jacobi(job: Job) -> Work:
    def step(u: Any) -> Any:
        v = u.clone()
        v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return v

    u = tensor(cases.random_floats(job.config["side"], job.config["side"]))
    fast = compiled(step, job)

    def relax() -> Any:
        nonlocal u
        for _ in range(cases.JACOBI_STEPS):
            u = fast(u)
        return u

    return Work(lambda: relax()[::128, ::128].tolist(), timed(relax, wait, 1))


def add(job: Job) -> Work:
    return cases.chain(operator.add, *map(tensor, cases.random_floats(2, 16)))


def call(job: Job) -> Work:
    return cases.chain(torch.compile(cases.scale_and_add), *map(tensor, cases.random_floats(2, 16)))


def load(job: Job) -> Work:
    def result() -> Any:
        tensors = load_weights(job)
        return torch.stack([tensors[name].amax() for name in sorted(tensors)]).tolist()

    return Work(result, timed(result, wait, 1))
