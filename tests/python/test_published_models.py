"""The examples generate.py and gpt2.py against transformers, on 1, 2 and 3 ranks.

It downloads 620 MB of models and takes minutes, so it runs only with TESSERA_TEST_MODELS=1.
"""

import importlib.util
import os
import re
import subprocess
import sys
import unicodedata
import unittest
from pathlib import Path

import numpy as np
from support import LAUNCHER, JobTest, main

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples/python"
IMPORTS = f"sys.path.insert(0, {str(EXAMPLES)!r}); import generate, gpt2, pathlib\n"
SMOL, DISTIL = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
CAN_RUN = os.environ.get("TESSERA_TEST_MODELS") and all(
    map(importlib.util.find_spec, ("torch", "transformers"))
)
if CAN_RUN:
    import torch
    import transformers
    from transformers import AutoModelForCausalLM, AutoTokenizer

    sys.path.insert(0, str(EXAMPLES))
    import gpt2


def reference(name):
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()


@unittest.skipUnless(CAN_RUN, "it needs TESSERA_TEST_MODELS=1, torch and transformers")
class Published(JobTest):
    def example(self, ranks, name, *arguments, status=0):
        command = [LAUNCHER, "-n", str(ranks), sys.executable, EXAMPLES / name, *arguments]
        job = subprocess.run(
            command, cwd=self.folder, capture_output=True, encoding="utf-8", timeout=900
        )
        self.assertEqual(job.returncode, status, job.stderr)
        return job.stderr if status else job.stdout

    def check_logits(self, program, ranks, expected):
        self.job(f"{IMPORTS}{program}\nts.save('logits.npy', logits)", ranks)
        found, expected = np.load(self.folder / "logits.npy"), expected.detach().numpy()
        print(f"{ranks} ranks: logits differ by {np.abs(found - expected).max():.1e}")
        np.testing.assert_allclose(found, expected, 0, 1e-5 * np.abs(expected).max())

    def check_llama(self, name, model, tokens, ranks):
        program = f"""
model = generate.Llama(generate.find_model({str(name)!r}), 99, dist.mesh("tp"), "f32")
ts.jit(model.logits)(ts.asarray({tokens[:-1]}), ts.asarray(0))
logits = ts.jit(model.logits)(ts.asarray({tokens[-1:]}), ts.asarray({len(tokens) - 1}))"""
        self.check_logits(program, ranks, model(torch.tensor([tokens])).logits[:, -1])

    def test_smollm2(self):
        model, tokenizer = reference(SMOL), AutoTokenizer.from_pretrained(SMOL)
        question = "Why is the sky blue?"
        given = tokenizer.apply_chat_template(
            [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
        )
        prompt = given["input_ids"][0].tolist()
        answer = model.generate(**given, max_new_tokens=48, do_sample=False)[0, len(prompt) :]
        expected = tokenizer.decode(answer, skip_special_tokens=True)
        print(f"{len(answer)} tokens: {expected!r}")
        for ranks in 1, 2, 3:
            self.check_llama(SMOL, model, prompt, ranks)
            options = "--model", SMOL, "--dtype", "f32", "--max-tokens", "48"
            self.assertEqual(
                self.example(ranks, "generate.py", question, *options), expected + "\n"
            )

        start = "🌍 世界 🌍 世界 🌍 世界"  # These characters take several tokens each.
        text = model.generate(**tokenizer(start, return_tensors="pt"), max_new_tokens=48)[0]
        expected = tokenizer.decode(text).removeprefix(start).rstrip("\ufffd")
        self.assertIn("🌍", expected)
        found = self.example(1, "generate.py", start, "--raw", *options)
        self.assertEqual(found.rstrip(), expected.rstrip())

    def test_the_other_kinds_as_transformers_saves_them(self):
        torch.manual_seed(0)
        sizes = {"vocab_size": 50, "hidden_size": 64, "intermediate_size": 40}
        sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
        llama3 = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 64}
        llama3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 500.0}
        for config in (
            transformers.LlamaConfig(**sizes, rope_parameters=llama3, head_dim=8, mlp_bias=True),
            transformers.LlamaConfig(
                **sizes, rope_parameters={"rope_type": "linear", "factor": 2.0}
            ),
            transformers.MistralConfig(**sizes),
            transformers.Qwen2Config(**sizes, tie_word_embeddings=True),
        ):
            model = AutoModelForCausalLM.from_config(config).eval()
            for parameter in model.parameters():
                parameter.data.normal_(0, 0.4)
            folder = self.folder / str(len(list(self.folder.iterdir())))
            model.save_pretrained(folder, max_shard_size="40KB")
            self.check_llama(folder, model, list(range(40)), 1)

    def test_distilgpt2(self):
        model, tokenizer = reference(DISTIL), AutoTokenizer.from_pretrained(DISTIL)
        start = tokenizer("The task runtime", return_tensors="pt")
        text = model.generate(**start, max_new_tokens=12, do_sample=False)
        for ranks in 1, 2, 3:
            program = f"""
model = gpt2.GPT2(gpt2.find_model({DISTIL!r}), dist.mesh(("dp", "tp"), (1, {ranks})))
logits = ts.jit(model.logits)(model.params, ts.asarray({text.tolist()}))"""
            self.check_logits(program, ranks, model(text).logits)
            chosen = np.load(self.folder / "logits.npy").argmax(-1)
            self.assertEqual(chosen[0, -13:-1].tolist(), text[0, -12:].tolist())

    def test_twenty_training_steps(self):
        model, tokenizer = reference(DISTIL), AutoTokenizer.from_pretrained(DISTIL)
        options = [str(ROOT / "docs/tensors.md"), "--model", DISTIL]
        options += "--steps 20 --batch 2 --length 24 --lr 1e-4".split()
        args = gpt2.parse(options)
        tokens = np.array(tokenizer(args.text.read_text("utf-8"), verbose=False)["input_ids"])
        groups = [
            {"params": [x for x in model.parameters() if x.ndim == dims], "weight_decay": decay}
            for dims, decay in ((2, 0.1), (1, 0))
        ]
        optimizer, expected = torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True), []
        for number in range(20):
            rows = torch.tensor(gpt2.batch_at(number, tokens, args))
            loss = model(rows, labels=rows).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            for group in optimizer.param_groups:
                group["lr"] = gpt2.rate_at(number, args)
            optimizer.step()
            optimizer.zero_grad()
            expected.append(loss.item())
        for ranks, mesh in (1, "dp=1"), (2, "dp=2"), (3, "tp=3"):
            output = self.example(ranks, "gpt2.py", *options, "--mesh", mesh, "--out", mesh)
            losses = np.array(re.findall(r"loss (\S+) ", output), float)
            print(f"{mesh}: losses differ by {np.abs(losses - expected).max():.1e}")
            np.testing.assert_allclose(losses, expected, 0, 5e-4)
            tuned = reference(self.folder / mesh)(rows, labels=rows).loss
            self.assertAlmostEqual(tuned.item(), model(rows, labels=rows).loss.item(), delta=5e-4)

    def test_a_long_text_has_the_same_tokens_in_pieces(self):
        parts = ["word", "'s", " ", "  ", "\n", "é", "12", ".", "<|endoftext|>"]
        text = "".join(np.random.default_rng(0).choice(parts, 300_000)) + "end\n"
        (self.folder / "text.txt").write_text(text, "utf-8")
        found = gpt2.read_tokens(self.folder / "text.txt", gpt2.find_model(DISTIL), "utf-8")
        expected = AutoTokenizer.from_pretrained(DISTIL)(text, verbose=False)["input_ids"]
        self.assertTrue(np.array_equal(found, expected))

    def test_text_files_as_people_save_them(self):
        folder, path = gpt2.find_model(DISTIL), self.folder / "text.txt"
        text = "Café “quoted”\nsecond line\n"
        expected = AutoTokenizer.from_pretrained(DISTIL)(text)["input_ids"]
        for saved, given in ("utf-8-sig", "utf-8"), ("utf-16", "utf-16"), ("cp1252", "cp1252"):
            path.write_text(text, saved, newline="\r\n")
            self.assertEqual(gpt2.read_tokens(path, folder, given).tolist(), expected)
        path.write_text(unicodedata.normalize("NFD", text) + " \n\n", "utf-8")
        self.assertEqual(gpt2.read_tokens(path, folder, "utf-8").tolist(), expected)
        for saved, content in ("cp1252", text), ("utf-16", text), ("utf-16-le", "plain"):
            path.write_text(content, saved)
            with self.assertRaisesRegex(ValueError, "is not text in utf-8 .* give --encoding"):
                gpt2.read_tokens(path, folder, "utf-8")


if __name__ == "__main__":
    main()
