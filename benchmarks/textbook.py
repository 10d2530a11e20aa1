"""The textbook pipeline: a streaming query to bronze, a second with a foreachBatch MERGE, on Spark's defaults.

It has a JVM of its own. For each topic named on standard input it catches up, and prints the seconds.
"""

import sys
import time

from pyspark.sql import SparkSession

from lakehouse_orchestration.spark.jars import jars_for

ENVELOPE = (
    "op string, after struct<id:bigint,customer_id:bigint,amount:binary,status:string,revision:bigint>, "
    "source struct<lsn:bigint>"
)
ROW = "id, customer_id, CAST(conv(hex(amount), 16, 10) / 100 AS decimal(12,2)) AS amount, status, revision"


def catch_up(spark, broker, topic, folder):
    bronze, silver = f"{folder}/{topic}_bronze", f"{folder}/{topic}"
    columns = "id bigint, customer_id bigint, amount decimal(12,2), status string, revision bigint"
    spark.sql(f"CREATE TABLE IF NOT EXISTS delta.`{silver}` ({columns}) USING delta")

    def merge(batch, _):
        changes = batch.selectExpr(f"from_json(string(value), '{ENVELOPE}') AS c").select(
            "c.op", "c.after.*", "c.source.lsn"
        )
        newest = changes.selectExpr("*", "row_number() OVER (PARTITION BY id ORDER BY lsn DESC) AS rank").where(
            "rank = 1"
        )
        newest.createOrReplaceTempView("changes")
        batch.sparkSession.sql(
            f"MERGE INTO delta.`{silver}` t USING (SELECT op, {ROW} FROM changes) s ON t.id = s.id "
            "WHEN MATCHED AND op = 'd' THEN DELETE WHEN MATCHED THEN UPDATE "
            "SET * WHEN NOT MATCHED AND op <> 'd' THEN INSERT *"
        )

    def finish(writer, name):
        writer.option("checkpointLocation", f"{folder}/{topic}_{name}").trigger(
            availableNow=True
        ).start().awaitTermination()

    start = time.perf_counter()
    source = {"kafka.bootstrap.servers": broker, "subscribe": topic, "startingOffsets": "earliest"}
    finish(
        spark.readStream.format("kafka").options(**source).load().writeStream.format("delta").option("path", bronze),
        "landed",
    )
    finish(spark.readStream.format("delta").load(bronze).writeStream.foreachBatch(merge), "merged")
    return time.perf_counter() - start


if __name__ == "__main__":
    settings = {
        "spark.driver.memory": "4g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraClassPath": f"{jars_for('engine')}/*",
        "spark.ui.enabled": "false",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    }
    session = SparkSession.builder.config(map=settings).getOrCreate()
    for line in sys.stdin:
        print(catch_up(session, sys.argv[1], line.split()[0], sys.argv[2]), flush=True)
