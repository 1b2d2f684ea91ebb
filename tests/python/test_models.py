"""The examples generate.py and gpt2.py, on tiny random models, against NumPy.

No extent divides by the meshes. test_published_models.py has the tests that need other packages.
"""

import json
import re
import sys
from pathlib import Path

import numpy as np
from support import JobTest, main

EXAMPLES = Path(__file__).resolve().parents[2] / "examples/python"
IMPORTS = f"sys.path.insert(0, {str(EXAMPLES)!r}); import generate, gpt2, pathlib, signal\n"


def write_safetensors(path, arrays, as_bf16=False):
    header, data = {}, b""
    for name, array in arrays.items():
        words = array.astype("<f4").view("<u4")
        stored = ((words >> 16).astype("<u2") if as_bf16 else words).tobytes()
        header[name] = {
            "dtype": "BF16" if as_bf16 else "F32",
            "shape": array.shape,
            "data_offsets": [len(data), len(data) + len(stored)],
        }
        data += stored
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def read_safetensors(path):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return {
        name: np.frombuffer(data[start:][slice(*at["data_offsets"])], "<f4").reshape(at["shape"])
        for name, at in json.loads(data[8:start]).items()
        if name != "__metadata__"
    }


def random_weights(shapes):
    """They are exact in bf16."""
    numbers = np.random.default_rng(3)
    return {name: numbers.integers(-100, 100, shape) / 256 for name, shape in shapes.items()}


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attend(q, k, v):
    """These have the shape (length, heads, width)."""
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = np.einsum("qhd,khd->hqk", q, k) / np.sqrt(q.shape[2])
    weights = softmax(np.where(np.tri(len(q)), scores, -np.inf))
    return np.einsum("hqk,khd->qhd", weights, v).reshape(len(q), -1)


# ---- Llama ----

LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 20,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "head_dim": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8,
        "low_freq_factor": 1,
        "high_freq_factor": 4,
        "original_max_position_embeddings": 64,
    },
}
# Wavelengths under 16 are kept, and those over 64 are stretched. The second is 29.7.
SHARE = (64 / (2 * np.pi * 500**0.25) - 1) / 3
FREQUENCIES = 500 ** -(np.arange(4) / 4) * [1, SHARE + (1 - SHARE) / 8, 1 / 8, 1 / 8]


def llama_weights(is_tied):
    shapes = {"model.embed_tokens.weight": (37, 20), "model.norm.weight": 20}
    shapes |= {} if is_tied else {"lm_head.weight": (37, 20)}
    for layer in "model.layers.0", "model.layers.1":
        for name, shape in {
            "input_layernorm.weight": 20,
            "post_attention_layernorm.weight": 20,
            "self_attn.q_proj.weight": (48, 20),
            "self_attn.k_proj.weight": (24, 20),
            "self_attn.k_proj.bias": 24,
            "self_attn.v_proj.weight": (24, 20),
            "self_attn.o_proj.weight": (20, 48),
            "mlp.gate_proj.weight": (31, 20),
            "mlp.up_proj.weight": (31, 20),
            "mlp.down_proj.weight": (20, 31),
        }.items():
            shapes[f"{layer}.{name}"] = shape
    return {name: x * (4 if x.ndim == 1 else 1) for name, x in random_weights(shapes).items()}


def llama_logits(w, tokens):
    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[f"{name}.weight"]

    def linear(x, name):
        return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

    def rotate(x):
        z = (x[..., :4] + 1j * x[..., 4:]) * np.exp(1j * np.outer(range(len(x)), FREQUENCIES))[
            :, None
        ]
        return np.concatenate([z.real, z.imag], -1)

    h = w["model.embed_tokens.weight"][tokens]
    for layer in "model.layers.0", "model.layers.1":
        x = norm(h, f"{layer}.input_layernorm")
        q, k, v = (linear(x, f"{layer}.self_attn.{p}_proj").reshape(len(h), -1, 8) for p in "qkv")
        h = h + linear(attend(rotate(q), rotate(k), v), f"{layer}.self_attn.o_proj")
        x = norm(h, f"{layer}.post_attention_layernorm")
        gate, up = linear(x, f"{layer}.mlp.gate_proj"), linear(x, f"{layer}.mlp.up_proj")
        h = h + linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    return linear(
        norm(h, "model.norm"), "lm_head" if "lm_head.weight" in w else "model.embed_tokens"
    )


class Generate(JobTest):
    def write_model(self, is_tied, **changes):
        """It has two shards of bf16."""
        weights, files = llama_weights(is_tied), {}
        for number in 0, 1:
            shard = dict(list(weights.items())[number::2])
            write_safetensors(self.folder / f"model-{number}.safetensors", shard, as_bf16=True)
            files |= dict.fromkeys(shard, f"model-{number}.safetensors")
        (self.folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
        config = LLAMA | {"tie_word_embeddings": is_tied} | changes
        (self.folder / "config.json").write_text(json.dumps(config))
        return weights

    def check(self, ranks, is_tied, dtype, tolerance):
        weights, prompt = self.write_model(is_tied), [3, 36, 0, 17, 17, 9, 30, 21, 5, 18, 12]
        program = f"""
model = generate.Llama(pathlib.Path("."), 24, dist.mesh("tp"), {dtype!r})
generate.PROMPT_CHUNK = 5
tokens = list(generate.generate(model, {prompt}, 13, temperature=0))
ts.save("logits.npy", ts.jit(model.logits)(ts.asarray(tokens[-1:]), ts.asarray(23)).astype("f32"))
ts.save("tokens.npy", ts.asarray(tokens))
"""
        self.job(IMPORTS + program, ranks)
        tokens = np.load(self.folder / "tokens.npy").tolist()
        logits = llama_logits(weights, prompt + tokens)
        np.testing.assert_allclose(np.load(self.folder / "logits.npy")[0], logits[-1], 0, tolerance)
        chosen = logits[np.arange(10, 23), tokens]
        np.testing.assert_allclose(chosen, logits[10:23].max(1), 0, tolerance)

    def test_one_rank_in_the_type_of_the_files(self):
        self.check(1, True, None, 0.15)

    def test_two_ranks_in_f32(self):
        self.check(2, False, "f32", 2e-5)

    def test_what_is_not_supported_is_refused(self):
        for changes, message in (
            ({"model_type": "gemma"}, "type is 'gemma'"),
            ({"rope_scaling": {"type": "yarn"}}, "scaling 'yarn' is not supported"),
            ({"sliding_window": 16}, "24 tokens exceed the model's sliding window of 16"),
            ({"quantization_config": {"bits": 4}}, "quantized weights"),
        ):
            self.write_model(True, **changes)
            program = IMPORTS + "generate.Llama(pathlib.Path('.'), 24, None)"
            self.assertIn(message, self.job(program, fails=True))


# ---- GPT-2 ----

GPT2 = {"model_type": "gpt2", "n_layer": 2, "n_embd": 24, "n_head": 3, "n_inner": 41}
GPT2 |= {"vocab_size": 23, "n_positions": 12}
ARGUMENTS = "tokens.npy --model . --batch 3 --length 10 --steps 30 --lr 0.02 --save-every 4"


def gpt2_weights():
    shapes = {"wte.weight": (23, 24), "wpe.weight": (12, 24)}
    layers = {"ln_1": (24,), "attn.c_attn": (24, 72), "attn.c_proj": (24, 24)}
    layers |= {"ln_2": (24,), "mlp.c_fc": (24, 41), "mlp.c_proj": (41, 24)}
    layers = {f"h.{number}.{name}": layers[name] for name in layers for number in (0, 1)}
    for name, shape in (layers | {"ln_f": (24,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1]}
    return random_weights(shapes)


def gpt2_loss(w, rows):
    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def dense(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    losses = []
    for row in rows:
        h = w["wte.weight"][row[:-1]] + w["wpe.weight"][: len(row) - 1]
        for layer in "h.0", "h.1":
            x = dense(norm(h, f"{layer}.ln_1"), f"{layer}.attn.c_attn").reshape(len(h), 3, 3, 8)
            h = h + dense(attend(*x.swapaxes(0, 1)), f"{layer}.attn.c_proj")
            x = dense(norm(h, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
            x = x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
            h = h + dense(x, f"{layer}.mlp.c_proj")
        chances = softmax(norm(h, "ln_f") @ w["wte.weight"].T)
        losses.append(-np.log(chances[np.arange(len(h)), row[1:]]))
    return np.mean(losses)


class Train(JobTest):
    def setUp(self):
        super().setUp()
        self.weights, self.tokens = gpt2_weights(), np.arange(207) * 7 % 23
        write_safetensors(self.folder / "model.safetensors", self.weights)
        (self.folder / "config.json").write_text(json.dumps(GPT2))
        np.save(self.folder / "tokens.npy", self.tokens.astype(np.uint16))

    def train(self, ranks, arguments, first="", fails=False):
        """Returns all that the example printed, and its losses."""
        program = f"sys.argv[1:] = {f'{ARGUMENTS} {arguments}'.split()}\nsys.exit(gpt2.main())"
        output = self.job(IMPORTS + first + program, ranks, fails=fails)
        return output, [float(loss) for loss in re.findall(r"loss (\S+) ", output)]

    def batch(self, number):
        starts = np.random.default_rng([0, number]).integers(len(self.tokens) - 10, size=(3, 1))
        return self.tokens[starts + np.arange(11)]

    def test_a_run_that_is_stopped_resumes_on_other_ranks(self):
        _, whole = self.train(0, "--out whole")
        self.assertAlmostEqual(whole[0], gpt2_loss(self.weights, self.batch(0)), 4)
        saved = read_safetensors(self.folder / "whole/model.safetensors")
        saved = {name.removeprefix("transformer."): value for name, value in saved.items()}
        self.assertLess(gpt2_loss(saved, self.batch(30)), 0.8 * whole[0])

        stop = """
batch_at = gpt2.batch_at
def stopping(number, *rest):
    if number == 5 and ts.runtime.rank() == 1:
        os.kill(os.getpid(), signal.SIGTERM)
    return batch_at(number, *rest)
gpt2.batch_at = stopping
"""
        output, before = self.train(2, "--mesh tp=2", stop, fails=True)
        self.assertIn(f"stopped after step {len(before)};", output)
        self.assertRegex(output, "status 75")
        output, after = self.train(3, "--mesh dp=2,tp=2")
        self.assertIn(f"resuming after step {len(before)}", output)
        np.testing.assert_allclose(before + after, whole, 1e-3)

        np.save(self.folder / "tokens.npy", self.tokens[::-1])
        self.assertIn("a run with another text", self.train(0, "", fails=True)[0])

    def test_the_gradient_is_that_of_finite_differences(self):
        program = f"""
model = gpt2.GPT2(pathlib.Path("."), dist.mesh(("dp", "tp"), (1, 1)))
loss = lambda p, rows: ts.nn.cross_entropy(model.logits(p, rows[:, :-1]), rows[:, 1:])
model.params = ts.jit(ts.grad(loss))(model.params, ts.asarray({self.batch(0).tolist()}))
model.save("gradient.safetensors")
"""
        self.job(IMPORTS + program)
        gradient = read_safetensors(self.folder / "gradient.safetensors")
        numbers = np.random.default_rng(4)
        for name, weight in self.weights.items():
            change = numbers.normal(0, 1e-6, weight.shape)
            up, down = (
                gpt2_loss(self.weights | {name: weight + step}, self.batch(0))
                for step in (change, -change)
            )
            found = (gradient[f"transformer.{name}"] * change).sum()
            np.testing.assert_allclose(found, (up - down) / 2, 1e-3, 1e-12, err_msg=name)

    def test_8_bit_products_learn_from_scratch(self):
        _, losses = self.train(0, "--from-scratch --precision fp8")
        self.assertAlmostEqual(losses[0], np.log(23), delta=0.1)
        self.assertLess(losses[-1], 0.7 * losses[0])

    def test_a_rack_is_planned_in_a_dry_run(self):
        program = f"sys.argv[1:] = {ARGUMENTS.split()} + ['--mesh=dp=8,tp=9']\n"
        options = "--dry-run", "--machine", "nvl72"
        output = self.job(IMPORTS + program + "gpt2.main()", 72, options)
        self.assertNotIn("exit status", output)
        self.assertRegex(output, r"\n +71 +\d{3,} +\d+ +[1-9]")  # tasks, on the GPU, messages
        self.assertFalse((self.folder / "gpt2-run").exists())

    def test_mistakes(self):
        np.save(self.folder / "tokens.npy", self.tokens + 1)
        example = [sys.executable, EXAMPLES / "gpt2.py", *ARGUMENTS.split()]
        for arguments, message in (
            ("", "tokens must be integers from 0 to 22"),
            ("--length 13", "a --length of up to 12"),
            ("--length 300", "tokens.npy has 207 tokens"),
            ("--model ./missing", "./missing is not a folder"),
            ("--mesh pp=2", "the axes are dp and tp"),
        ):
            job = self.start(example + arguments.split())
            self.assertIn(message, job.communicate(timeout=60)[1])
            self.assertIn(job.returncode, (1, 2))


if __name__ == "__main__":
    main()
