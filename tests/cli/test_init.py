"""Tests that the spec printed by `faircatch init` is valid without edits."""

import tomllib

import pytest
from loading import load_table, write_file

import faircatch

HEADER = 'claim_id;Gender;age;"my ""col""";a.b\\c;größe;opened;Is Fraud\n'
ROWS = "".join(
    f"{row};{'fm'[row % 2]};{18 + row};{row % 5},5;{'p😀'[row % 3 == 0]};{row % 7};2025-01-{row % 28 + 1:02};"
    f"{'yes' if row % 3 else 'no'}\n"
    for row in range(40)
)


@pytest.mark.parametrize(
    ("flags", "groups"),
    [
        ([], ["Gender", "age"]),
        (["--label", "is fraud", "--group", "Gender+age", "--exclude", "größe"], ["Gender+age"]),
    ],
)
def test_draft_spec_is_equivalent_to_flags(cli, tmp_path, flags, groups):
    path = write_file(tmp_path, HEADER + ROWS)
    draft = write_file(tmp_path, cli("init", path, *flags).out, "spec.toml")
    drafted = load_table(path, draft, label=None)
    direct = load_table(path, label="Is Fraud", groups=groups, exclude=flags[5:])
    assert (drafted.features, drafted.groups) == (direct.features, direct.groups)
    assert drafted.excluded["claim_id"] == "identifier"
    assert cli("features", path, "--spec", draft).code == 0


@pytest.mark.parametrize("options", [{}, {"seed": 3}, {"groups": ["type"]}, {"label": "isFraud"}])
def test_draft_spec_for_paysim_has_groups_and_excludes_identifiers(options):
    rows = faircatch.simulate(2_000, fraud_rate=0.05)
    loaded = load_table(rows, tomllib.loads(faircatch.draft_spec(rows, **options)), label=None)
    assert loaded.groups
    assert not {"nameOrig", "nameDest"} & set(loaded.features)


def test_ambiguous_label_requires_label_flag(cli, tmp_path):
    run = cli("init", write_file(tmp_path, "a,b\n1,0\n2,1\n"))
    assert run.code == 2
    assert "--label" in run.err
