"""Writes a language model with random weights: `tiny_gguf.py FILE [WIDTH]`."""

import sys

import gguf
import numpy as np

width, layers, heads = int(sys.argv[2]) if sys.argv[2:] else 128, 2, 4
tokens = [b"<unk>", b"<s>", b"</s>", *(b"<0x%02X>" % byte for byte in range(256))]
writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_context_length(1024)
writer.add_embedding_length(width)
writer.add_block_count(layers)
writer.add_feed_forward_length(4 * width)
writer.add_head_count(heads)
writer.add_layer_norm_rms_eps(1e-5)
writer.add_tokenizer_model("llama")
writer.add_token_list(tokens)
writer.add_token_scores([0.0] * len(tokens))
writer.add_token_types([2, 3, 3] + [6] * 256)

shapes = {"token_embd": (len(tokens), width), "output_norm": (width,), "output": (len(tokens), width)}
for layer in range(layers):
    block = {"attn_norm": (width,), "ffn_norm": (width,), "ffn_down": (width, 4 * width)}
    block |= dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (width, width))
    block |= dict.fromkeys(("ffn_gate", "ffn_up"), (4 * width, width))
    shapes |= {f"blk.{layer}.{name}": shape for name, shape in block.items()}
random = np.random.default_rng(0)
for name, shape in shapes.items():
    writer.add_tensor(f"{name}.weight", random.normal(0, 0.05, shape).astype(np.float32))
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
