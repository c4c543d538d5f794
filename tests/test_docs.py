"""Run the manual's code blocks and the notebooks."""

import contextlib
import io
import re
import shlex
import sys
import tomllib

import nbformat
import pytest
import yaml
from hydra.utils import instantiate
from nbclient import NotebookClient

from lightning_sampling.app.main import main, predict_main
from tests.data.images.helpers import write_images
from tests.data.tables.helpers import claims
from tests.helpers import ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
DOWNLOADS = ("finetune", "fashion")


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    table = claims(300).rename(columns={"outcome": "fraud", "patient": "customer"})
    table.to_csv(tmp_path / "claims.csv", index=False)
    table.drop(columns="fraud").to_csv(tmp_path / "new_claims.csv", index=False)
    findings = table.fraud.map({"fraud": "mass|hernia", "honest": "mass"}).where(table.visits > 1)
    table.assign(findings=findings).to_csv(tmp_path / "findings.csv", index=False)
    (write_images(tmp_path) / "images").rename(tmp_path / "photos")
    (tmp_path / "train.txt").write_text((tmp_path / "list.txt").read_text().replace("images/", ""))
    (tmp_path / "table.csv").rename(tmp_path / "diagnoses.csv")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_command(words, monkeypatch):
    match words:
        case ["make", target, *_]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["pip", "install", requirement]:
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
                "optional-dependencies"
            ]
            assert set(re.findall(r"\[(\w+)\]", requirement)) <= extras.keys()
        case ["python", "-m", *rest]:  # Long measurements.
            module = next(word for word in rest if word.startswith(("tests.", "benchmarks.")))
            assert (ROOT / f"{module.replace('.', '/')}.py").exists()
        case ["python", script, *_] if script.startswith("examples/"):  # See test_examples.py.
            assert (ROOT / script).exists()
        case ["python", "predict.py", *_]:
            monkeypatch.setattr(sys, "argv", words[1:])
            predict_main()
        case ["python", "train.py", *overrides]:
            train_briefly(overrides, monkeypatch)
        case _:
            pytest.fail(f"No way to run {words}")


def train_briefly(overrides, monkeypatch):
    text = " ".join(overrides)
    if "optuna" in text:  # The plug-in is not a dependency.
        return
    if any(word in text for word in DOWNLOADS):  # Only their config is built.
        overrides = [*overrides, "--cfg", "job"]
    else:
        overrides = [*overrides, "trainer.max_epochs=2"]
    if "devices" in text:
        run(ROOT / "train.py", *overrides, cwd=".")
    else:
        monkeypatch.setattr(sys, "argv", ["train.py", *overrides])
        main()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_code_blocks_and_links(page, users_folder, monkeypatch):
    text, names, printed = page.read_text(), {}, io.StringIO()
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            with contextlib.redirect_stdout(printed):
                exec(code, names)
        elif language == "yaml":
            assert len(instantiate(yaml.safe_load(code))) > 0
        elif language == "text":
            assert code in printed.getvalue()
        else:
            for line in code.splitlines():
                run_command(shlex.split(line, comments=True), monkeypatch)
    for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / target).exists()


@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_notebooks_run_and_draw(path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": path.parent}}).execute()
    assert any(
        "image/png" in output.get("data", {})
        for cell in notebook.cells
        for output in cell.get("outputs", [])
    )
