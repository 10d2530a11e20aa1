version: 2

models:
  - name: daily_revenue
    description: One row for each day (UTC) on which an order was placed.
    columns:
      - name: order_day
        data_tests: [unique, not_null]
      - name: revenue
        description: Of the day's orders, the amount that has been paid.

  - name: customer_profiles
    description: One row for each customer, with what they have ordered so far.
    columns:
      - name: customer_id
        data_tests: [unique]
      - name: tier
        data_tests:
          - accepted_values:
              arguments: {values: [none, silver, gold]}

  - name: inventory_position
    description: One row for each product, with its stock and what is still to ship.
    columns:
      - name: sku
        data_tests: [unique]
