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

  - name: sessions
    description: One row for each run of a customer's clicks on one device, with no pause of over 30 minutes.
    columns:
      - name: session_id
        description: The id of its first click.
        data_tests: [unique]

  - name: orders_enriched
    description: One row for each order, with the customer's country and tier as they were when it was placed.
    columns:
      - name: order_id
        data_tests: [unique]

  - name: clicks_enriched
    description: One row for each click, with the customer's country and tier as they were at that moment.
    columns:
      - name: click_id
        data_tests: [unique]

  - name: payment_features
    description: One row for each payment, with fraud features from it and the events before it. A card has one customer.
    columns:
      - name: payment_id
        data_tests: [unique]
      - name: payments_10m
        description: The card's payments in the ten minutes up to this one, itself included. Likewise for 1h and 24h.
      - name: is_new_device
        description: The customer had not clicked or paid on this device before.
      - name: is_new_country
        description: The customer had not paid from this country before.
      - name: amount_to_usual
        description: The amount over the mean of the customer's earlier payments. Null for their first.
