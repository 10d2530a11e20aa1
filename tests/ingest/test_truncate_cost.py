"""What a batch reads of the journal once the table has had a TRUNCATE."""

from lakehouse_orchestration.tables import key_search
from lakehouse_orchestration.tables.stored import StoredTable

from debezium_records import postgres


def test_a_batch_does_not_read_the_past_deletes(lake, monkeypatch):
    lake.declare("t", {"id": "int"}, key=["id"], source={"format": "debezium"})
    lake.sync("t", [postgres("c", {"id": -1}, 1), postgres("t", None, 2)])
    lake.sync("t", [postgres("d", {"id": key}, 10 + key) for key in range(1000)])
    # A file gets its index once it has been searched twice.
    for key in range(2000, 2003):
        lake.sync("t", [postgres("c", {"id": key}, key)])
    counts = []

    def counting(read):
        def counted(*arguments, **options):
            for rows in read(*arguments, **options):
                counts.append(len(rows))
                yield rows

        return counted

    monkeypatch.setattr(StoredTable, "scan", counting(StoredTable.scan))
    monkeypatch.setattr(key_search.KeySearch, "pieces", counting(key_search.KeySearch.pieces))
    # The second is from before the truncate, and so makes no row.
    lake.sync("t", [postgres("c", {"id": 5000}, 5000), postgres("c", {"id": 5001}, 1)])
    assert 0 < sum(counts) < 1000 and lake.rows("t", "id") == [2000, 2001, 2002, 5000]
