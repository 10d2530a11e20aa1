# The sources, the profile, and Delta storage under gold/ come from the lakehouse project.
name: shop
config-version: 2

models:
  shop:
    staging:
      +materialized: ephemeral
