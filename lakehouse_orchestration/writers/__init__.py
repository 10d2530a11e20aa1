"""The two ways to write a Delta table, in this process and on Spark, and the choice between them."""
