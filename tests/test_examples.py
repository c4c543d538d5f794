import re
import string

from transformers import BertConfig, BertModel, BertTokenizer

from tests.helpers import ROOT, run


def test_the_text_example_runs_with_a_tiny_encoder(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, "self", "def"]
    (tmp_path / "vocab.txt").write_text("\n".join(words))
    BertTokenizer(str(tmp_path / "vocab.txt")).save_pretrained(tmp_path)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    BertModel(BertConfig(vocab_size=64, num_hidden_layers=2, **sizes)).save_pretrained(tmp_path)
    output = run(ROOT / "examples/text_by_module.py", f"--model={tmp_path}", "--steps=3")
    assert re.findall(r"seed 0, (.*): \d+ samples in", output) == ["random batches", "max_tokens"]


def test_the_language_model_follows_its_stages_and_its_cap():
    output = run(ROOT / "examples/staged_language_model.py", "--steps=10")
    rows = re.findall(r"epoch \d, (\w+): (\d+) samples", output)
    code, prose, licence = ([int(n) for name, n in rows if name == key] for key, _ in rows[:3])
    assert [a > b for a, b in zip(code, prose, strict=True)] == [True, True, True, False]
    assert 60 <= sum(licence) <= 4 * ((ROOT / "LICENSE").stat().st_size // 64)
