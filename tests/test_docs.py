"""The examples in the docs run as written, and a wheel has all that it needs."""

import re
import shutil
import subprocess
import sys
import zipfile
from types import ModuleType

import pytest

import ktsim
from tests.helpers import EXAMPLES, QUICK, ROOT
from tests.models import test_contract as contract

PAGES = [ROOT / "README.md", ROOT / "data/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_in(page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    return "\n".join(blocks)


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/recommenders.md"])
def test_python_examples(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(EXAMPLES, tmp_path / "data/examples")
    monkeypatch.chdir(tmp_path)
    exec(code_in(page, "python"), {})
    assert capsys.readouterr().out


def test_the_example_of_a_new_model(command, monkeypatch, tmp_path, log):
    monkeypatch.setitem(sys.modules, "ktsim.models.form", ModuleType("ktsim.models.form"))
    exec(code_in("docs/development.md", "python"), vars(sys.modules["ktsim.models.form"]))
    (tmp_path / "conf/model").mkdir(parents=True)
    (tmp_path / "conf/model/form.yaml").write_text(code_in("docs/development.md", "yaml"))
    command("train", "--config-dir", "conf", "model=form", *QUICK, "hydra.run.dir=run")
    model, few = ktsim.load("run/model.ckpt"), log[:350]
    contract.test_stepping_equals_whole_sequences(model, few)
    contract.test_later_answers_change_no_earlier_prediction(model, few)
    contract.test_checkpoint_and_learners_round_trip(model, few, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_a_wheel_works_from_any_folder(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path)
    script = "import ktsim.config as c, ktsim.cli.main as m; assert c.CHECKOUT is None; m.train()"
    arguments = [
        "model=dkt",
        "model.hidden_size=4",
        "trainer.max_epochs=1",
        *QUICK,
        "hydra.run.dir=run",
    ]
    subprocess.run(
        [sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True, capture_output=True
    )
    assert (tmp_path / "run/report.html").exists()
