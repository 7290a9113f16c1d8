import pandas as pd
from loading import write_file

import faircatch

CSV_TEXT = """g,kind,x,y
a,CASH_OUT,1,1
a,CASH_OUT,1,1
a, cash_out,inf,0
b,DEBIT,n/a,0
b,GIFT,,0
,,,
b,DEBIT,3,
"""


def test_data_summary_reports_excluded_rows_and_invalid_values(tmp_path):
    spec = {"features": {"x": {}, "kind": {"categories": ["CASH_OUT", "DEBIT"]}}}
    summary = faircatch.audit_features(write_file(tmp_path, CSV_TEXT), spec=spec, label="y", groups=["g"]).to_dict()[
        "data"
    ]
    assert (summary["rows_read"], summary["rows"], summary["frauds"], summary["duplicates"]) == (6, 5, 2, 1)
    assert summary["left_out"] == [{"reason": "no label", "rows": 1, "by_group": {"g": {"b": 1}}}]
    assert summary["columns"] == [{"name": "x", "missing": 2, "non_finite": 1, "by_group": {"g": {"a": 1, "b": 2}}}]
    assert summary["merged"] == [{"column": "kind", "value": "CASH_OUT", "spellings": [" cash_out", "CASH_OUT"]}]
    assert summary["unseen"] == [{"feature": "kind", "rows": 1, "values": []}]
    assert summary["notes"] == ["Skipped 1 row with every cell empty."]


def test_duplicate_count_covers_only_audited_rows():
    rows = pd.DataFrame({"g": ["a", "b", None] * 40, "y": [1, 0, 0, None, 1] * 24, "d": [1, 0, 0, 1] * 30})
    result = faircatch.audit(rows, label="y", groups=["g"], decision="d")
    assert result.data.duplicates == rows.dropna(subset="y").duplicated().sum()
