# The example shop. With no `kafka` and no `spark`, both are embedded.
storage: lake
