"""The Spark Connect session and server, their jars, and the catalog."""
