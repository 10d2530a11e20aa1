# Run them with `lakehouse dbt test`. Inputs are SQL, since dbt cannot ask an ephemeral model for its columns.
unit_tests:
  - name: only_paid_orders_are_revenue
    model: daily_revenue
    given:
      - input: ref('stg_orders')
        format: sql
        rows: |
          select * from values (date '2026-03-01', 1, true, 10.00), (date '2026-03-01', 1, false, 4.00)
          as orders (order_day, customer_id, is_paid, amount)
    expect:
      rows:
        - {order_day: 2026-03-01, orders: 2, customers: 1, revenue: 10, awaiting_payment: 4}

  - name: a_pause_of_over_thirty_minutes_starts_a_session
    model: sessions
    given:
      - input: ref('stg_clicks')
        format: sql
        rows: |
          select * from values
            ('a', 1, 'phone', 'home', timestamp '2026-03-01 23:40:00'),
            ('b', 1, 'phone', 'cart', timestamp '2026-03-02 00:10:00'),
            ('c', 1, 'phone', 'home', timestamp '2026-03-02 00:40:01')
          as clicks (click_id, customer_id, device, page, clicked_at)
    expect:
      rows:
        - {session_id: a, clicks: 2, reached_cart: true}
        - {session_id: c, clicks: 1, reached_cart: false}

  - name: an_order_has_the_customer_of_its_moment
    model: orders_enriched
    given:
      - input: ref('stg_orders')
        format: sql
        rows: |
          select * from values (1, 7, timestamp '2026-03-01 11:59:59'), (2, 7, timestamp '2026-03-01 12:00:00')
          as orders (order_id, customer_id, placed_at)
      - input: ref('stg_customer_history')
        format: sql
        rows: |
          select * from values
            (7, 'FR', 'none', timestamp '2026-01-01 00:00:00', timestamp '2026-03-01 12:00:00'),
            (7, 'JP', 'gold', timestamp '2026-03-01 12:00:00', null)
          as history (customer_id, country, tier, _valid_from, _valid_to)
    expect:
      rows:
        - {order_id: 1, customer_country: FR}
        - {order_id: 2, customer_country: JP}

  - name: features_see_no_later_event
    model: payment_features
    given:
      - input: ref('stg_payments')
        format: sql
        rows: |
          select * from values
            (1, 7, 'card', 10.00, 'FR', 'phone', timestamp '2026-03-01 12:00:00'),
            (2, 7, 'card', 30.00, 'FR', 'laptop', timestamp '2026-03-01 12:09:59'),
            (3, 7, 'card', 10.00, 'JP', 'phone', timestamp '2026-03-01 12:10:00')
          as payments (payment_id, customer_id, card, amount, country, device, paid_at)
      - input: ref('stg_clicks')
        format: sql
        rows: select 7 as customer_id, 'laptop' as device, timestamp '2026-03-01 12:05:00' as clicked_at
    expect:
      rows:
        - {payment_id: 1, payments_10m: 1, amount_1h: 10, clicks_1h: 0, is_new_device: true, is_new_country: true, amount_to_usual: null}
        - {payment_id: 2, payments_10m: 2, amount_1h: 40, clicks_1h: 1, is_new_device: false, is_new_country: false, amount_to_usual: 3}
        - {payment_id: 3, payments_10m: 2, amount_1h: 50, clicks_1h: 1, is_new_device: false, is_new_country: true, amount_to_usual: 0.5}
