import designs
import numpy as np
import pandas as pd
import pytest

import faircatch


@pytest.fixture(scope="module")
def rows():
    return designs.generate_customer_rows(np.random.default_rng(0), 400, 0, 30)


def audit_decisions(rows, **options):
    return faircatch.audit(rows, label="y", groups=["g"], decision="d", **options)


@pytest.mark.parametrize("name", ["holder", "customer_id", "cc_num", "MSISDN", "customer_email", "accountnumber"])
@pytest.mark.parametrize("as_number", [False, True])
def test_inferred_entity_gives_same_fairness_as_declared_entity(rows, name, as_number):
    rows = rows.assign(holder=rows.holder.str[1:].astype(int) if as_number else rows.holder)
    rows = rows.rename(columns={"holder": name})
    result = audit_decisions(rows)
    assert result.data.entity == name
    assert result.fairness == audit_decisions(rows, entity=name).fairness


def test_no_entity_flag_disables_entity_inference(rows, cli, tmp_path):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    without_entity = cli(
        "audit", tmp_path / "rows.csv", "--label", "y", "--group", "g", "--decision", "d", "--no-entity", "--json"
    )
    assert without_entity.json["data"]["entity"] is None
    assert without_entity.json["fairness"] == audit_decisions(rows.drop(columns="holder")).to_dict()["fairness"]
    assert (
        without_entity.json["fairness"]["g"]["checks"]["recall_gap"]["high"]
        < audit_decisions(rows).fairness["g"].checks.recall_gap.high
    )


def test_entity_inference_rejects_repeated_non_customer_columns(rows):
    generator = np.random.default_rng(1)
    other_columns = {
        "merchant_id": generator.integers(0, 300, len(rows)),
        "district": [f"d{code}" for code in 10 * rows.g + generator.integers(0, 10, len(rows))],
        "transaction_id": np.arange(len(rows)),
        "account_type_id": generator.integers(0, 6, len(rows)),
        "failed_logins_by_user": generator.integers(0, 60, len(rows)),
        "amount": generator.integers(1, 500, len(rows)),
    }
    assert audit_decisions(rows.drop(columns="holder").assign(**other_columns)).data.entity is None


def test_entity_folds_prevent_customer_leakage():
    generator = np.random.default_rng(2)
    user_ids = np.repeat(np.arange(600), 20)
    rows = pd.DataFrame({"user": user_ids, "g": user_ids % 2, "income": generator.lognormal(10, 1, 600)[user_ids]})
    rows["y"] = (generator.random(600) < 0.2)[user_ids] & (generator.random(len(user_ids)) < 0.7)
    options = {"label": "y", "groups": ["g"], "remedies": False}
    assert faircatch.audit(rows, **options).model.roc_auc < 0.6
    assert faircatch.audit(rows, entity=False, **options).model.roc_auc > 0.8


def test_guest_placeholder_is_treated_as_null_entity(rows):
    is_guest = rows.index % 5 == 0
    guest_rows, null_rows = (rows.assign(holder=rows.holder.mask(is_guest, value)) for value in ("GUEST", None))
    assert audit_decisions(guest_rows).fairness == audit_decisions(null_rows).fairness
