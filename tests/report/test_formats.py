import json
import re
from pathlib import Path
from urllib.parse import unquote

import jsonschema
import pytest
from support.command_line import rlfix, write
from support.programs import FAULTY, LEGACY, REPAIRED, UNPROVEN, notebook

from rlfix.analysis.code.project import Project
from rlfix.repair.rules.result import Blocker, Result
from rlfix.report import github, sarif
from rlfix.report.document import document
from rlfix.report.regions import Regions
from rlfix.sources.text.file import Position, line_starts

SCHEMA = json.loads((Path(__file__).parents[2] / "docs" / "report.schema.json").read_text())
WITHOUT_TORCH = """\
from torch import nn, optim, randn

net = nn.Linear(4, 1)
optimizer = optim.SGD(net.parameters(), lr=0.1)
outputs = [net(randn(4)).sum() for _ in range(6)]
(randn(6) * outputs).mean().backward()
optimizer.step()
"""


def sarif_run(*words):
    [run] = json.loads(rlfix(*words, "--format", "sarif").stdout)["runs"]
    return run


def with_fixes(results):
    """The one file after an editor has made the fixes."""
    changes = [change for x in results for fix in x.get("fixes", ()) for change in fix["artifactChanges"]]
    [uri] = {change["artifactLocation"]["uri"] for change in changes}
    text = Path(unquote(uri)).read_bytes().decode("utf-8-sig")
    starts, edits = line_starts(text), []
    for replacement in (replacement for change in changes for replacement in change["replacements"]):
        region = replacement["deletedRegion"]
        start, end = (starts[region[f"{x}Line"] - 1] + region[f"{x}Column"] - 1 for x in ("start", "end"))
        edits.append((start, end, replacement["insertedContent"]["text"]))
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def test_json_follows_its_schema_and_has_no_key_beyond_it():
    write("train.py", FAULTY), write("old.ipynb", notebook(LEGACY)), write("broken.py", "(")
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    report = json.loads(rlfix("apply", ".", "--dry-run", "--format", "json").stdout)
    jsonschema.validate(report, SCHEMA)
    assert (report["version"], report["run"], report["written"]) == (1, None, False)
    assert set(report) == set(SCHEMA["properties"])
    parts = {"finding": report["findings"], "edit": report["edits"], "error": report["errors"]}
    for name, entries in {**parts, "hunk": report["edits"][0]["hunks"]}.items():
        assert set(entries[0]) == set(SCHEMA["$defs"][name]["properties"])


@pytest.mark.parametrize("command", ["check", "apply --dry-run"])
@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a b.py", FAULTY),
        ("wide.py", "\ufeff" + FAULTY.replace("loss.backward", "'🔥\u2028'; loss.backward").replace("\n", "\r\n")),
        ("imports.py", WITHOUT_TORCH),
        ("cells.ipynb", notebook("!ls", FAULTY)),
        ("imports.ipynb", notebook(*WITHOUT_TORCH.split("\n\n"))),
        ("flat.ipynb", json.dumps(json.loads(notebook(FAULTY)))),
    ],
    ids=lambda value: value if "\n" not in value and len(value) < 20 else "",
)
def test_sarif_fixes_give_what_apply_writes(command, name, source):
    path = write(name, source)
    fixed = with_fixes(sarif_run(*command.split(), ".")["results"])
    rlfix("apply", ".")
    assert fixed == path.read_bytes().decode("utf-8-sig") != source


def test_sarif_places_a_later_pass_in_the_users_file():
    tail = "print(net.weight.data)\n"
    write("train.py", FAULTY + tail)
    assert with_fixes(sarif_run("apply", ".", "--dry-run")["results"]) == REPAIRED + tail.replace("data", "detach()")


def test_sarif_offers_no_unproven_fix_and_drops_what_was_written():
    write("train.py", FAULTY), write("unproven.py", UNPROVEN), write("broken.py", "(")
    run = sarif_run("apply", ".")
    [left], [invocation] = run["results"], run["invocations"]
    assert (left["level"], "fixes" in left) == ("warning", False)
    assert run["tool"]["driver"]["rules"][left["ruleIndex"]]["id"] == left["ruleId"]
    assert (invocation["executionSuccessful"], len(invocation["toolExecutionNotifications"])) == (False, 1)


def test_github_annotates_the_line_on_disk():
    write("a,b.py", FAULTY), write("broken.py", "(")
    cells = write("cells.ipynb", notebook("x = 1", FAULTY))
    broken, script, cell = rlfix("check", ".", "--format", "github").stdout.splitlines()
    assert broken.startswith("::error title=rlfix,file=broken.py,line=1::")
    assert script.startswith("::error title=RLF201 unreduced-loss,file=a%2Cb.py,line=9,col=5::a,b.py:9:5: ")
    assert "loss.backward()" in cells.read_text().splitlines()[int(re.search(r"line=(\d+)", cell)[1]) - 1]
    assert "::cells.ipynb:cell 2:9:5: " in cell


def test_blockers_are_in_every_format(project):
    result = Result(blockers=[Blocker(Position(project / "train.py", 2, 8), "gym is missing")])
    regions = Regions(result, Project(project))
    jsonschema.validate(report := document(result, []), SCHEMA)
    assert [(x["path"], x["line"], x["column"]) for x in report["blockers"]] == [("train.py", 2, 8)]
    assert next(github.commands(result, regions)).endswith("::train.py:2:8: gym is missing")
    [notification] = sarif.sarif(result, regions)["runs"][0]["invocations"][0]["toolExecutionNotifications"]
    assert notification["locations"][0]["physicalLocation"]["region"] == {"startLine": 2, "startColumn": 8}
