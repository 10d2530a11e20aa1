# yaml-language-server: $schema=.lakehouse/schemas/lakehouse.json
# The example shop. With no `kafka` and no `spark.remote`, both are embedded.
storage: lake
spark:
  conf:
    # The shop's batches are so small that the JVM's optimising compiler costs more than it saves. Leave this out for
    # real loads.
    spark.driver.extraJavaOptions: -XX:TieredStopAtLevel=1
