"""Labels meet the features of their time, and meet the same ones later."""

import pytest

from lakehouse_orchestration import connect
from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.gold.labels import read_labels

OPTIONS = ["--features", "silver.f", "--key", "card", "--label-time", "at", "--feature-time", "at"]


def feature(number, card, hour, score):
    return {"id": number, "card": card, "at": f"2026-03-01T{hour:02}:00:00Z", "score": score}


def test_a_training_set_has_no_future_and_is_rebuilt_the_same_after_changes_and_vacuum(lake):
    lake.configure(upkeep={"retention": "0s"})
    lake.declare("f", {"id": "int", "card": "int", "at": "timestamp", "score": "int"}, key=["id"])
    lake.sync("f", [feature(1, 7, 10, 1), feature(2, 7, 12, 2), feature(3, 8, 9, 3)])
    labels = lake.root / "labels.csv"
    labels.write_text(
        "card,at,case,fraud\n7,2026-03-01 09:00,1,false\n7,2026-03-01T11:59:59.999999Z,2,true\n"
        "7,2026-03-01T13:00:00+01:00,3,true\n8,2026-03-02,4,false\n9,2026-03-02,5,false\n"
    )
    lake.run("training-set", "build", "fraud", "--labels", labels, *OPTIONS)
    expected = [(1, False, None), (2, True, 1), (3, True, 2), (4, False, 3), (5, False, None)]
    assert lake.rows("fraud", "case", "fraud", "score", layer="training") == expected

    labels.write_text("card,at\n7,yesterday\n")
    assert "at is yesterday" in lake.run("training-set", "build", "b", "--labels", labels, *OPTIONS, expect=2).stderr
    lake.sync("f", [feature(1, 7, 10, 99), feature(4, 9, 1, 4)])
    assert "the training set fraud still needs version" in lake.run("maintain", "silver.f").stdout
    with connect(lake.root) as client:
        assert (
            sorted(map(tuple, client.rebuild_training_set("fraud").select("case", "fraud", "score").collect()))
            == expected
        )
        own = client.spark.sql("SELECT * FROM VALUES (7, TIMESTAMP '2026-03-01 11:00'), (8, now()) AS t (card, seen)")
        names = {"keys": ["card"], "label_time": "seen", "feature_time": "at"}
        fresh = client.build_training_set("fresh", labels=own, features="silver.f", max_age=3600, **names)
        assert sorted(map(tuple, fresh.select("card", "score").collect())) == [(7, 99), (8, None)]
    lake.run("training-set", "drop", "fraud", "--yes")
    assert "silver.f: vacuum" in lake.run("maintain", "silver.f", "--dry-run").stdout.replace("  vacuum", ": vacuum")


def test_labels_keep_text_that_only_looks_like_a_number_and_a_broken_line_is_named(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"card": 7, "zip": "007", "weight": 0.5}\n{"card": 8, "zip": "1"}\n')
    assert read_labels(tmp_path / "a.jsonl", ["card"]).to_pydict() == {
        "card": ["7", "8"],
        "zip": ["007", "1"],
        "weight": [0.5, None],
    }
    (tmp_path / "b.jsonl").write_text('{"card": 7}\n{"card"\n')
    with pytest.raises(UsageError, match=r"b\.jsonl:2 is not a valid JSON object"):
        read_labels(tmp_path / "b.jsonl", ["card"])
