"""The projects of docs/existing-projects.md. `projects.py` runs them."""

import pytest

from tests import projects
from tests.helpers import run
from tests.integrations.lightning.helpers import read

pytestmark = pytest.mark.xdist_group("projects")
NAMES = list(projects.commands(1))


@pytest.fixture(scope="module", params=[1, 2], ids="{} processes".format)
def ranks(request, tmp_path_factory):
    projects.prepare(folder := tmp_path_factory.mktemp("projects"))
    run("-m", *(["tests.ranks", 2] if request.param == 2 else []), "tests.projects", folder)
    found = read(folder, "seen")
    assert len(found) == request.param
    return found


@pytest.mark.parametrize("name", NAMES[:4])
def test_every_batch_is_balanced_and_the_ranks_share_an_epoch(ranks, name):
    for rank in ranks:
        assert [rare for _, rare in rank[f"{name} balanced"]] == [4] * (120 // len(ranks))
    first_steps = [row for rank in ranks for row in rank[f"{name} balanced"][0][0]]
    assert len(set(first_steps)) == 8 * len(ranks)


@pytest.mark.parametrize("name", NAMES)
def test_losses_move_the_shares_and_a_resume_is_exact(ranks, name):
    for rank in ranks:
        unbroken = rank[f"{name} feedback"]
        assert {rare for _, rare in unbroken} != {4}
        assert rank[f"{name} resumed"] == unbroken[25:]


@pytest.mark.parametrize("name", ["classic.py", "cli.py", "hugging_face.py"])
def test_balance_takes_three_lines_and_feedback_two_more(name):
    original = (projects.SOURCES / name).read_text().splitlines()
    for with_feedback, most in [(False, 3), (True, 5)]:
        lines = projects.patched(name, with_feedback).splitlines()
        assert 0 < sum(line not in original for line in lines) <= most
        assert len(lines) == len(original) + 1
