# yaml-language-server: $schema=../.lakehouse/schemas/table.json
description: One row for each card payment. A payment is never changed, so the table is append-only.
owners: [risk]
source: {topic: shop.public.payments, format: debezium}
unique_by: [id]
subject: customer_id
columns:
  id: bigint
  order_id: {type: bigint, references: orders.id}
  customer_id: bigint
  card: string
  amount: decimal(12,2)
  country: string
  device: string
  paid_at: timestamp
rules:
  # One payment from the far future would close every window.
  - {name: not_from_the_future, sql: paid_at < now() + interval 1 day}
features:
  card_activity:
    description: What the fraud model knows of a card, in training and when it scores.
    key: [card]
    time: paid_at
    latest: [amount, country, device]
    aggregates:
      payments_10m: {function: count, window: 10m}
      payments_1h: {function: count, window: 1h}
      payments_24h: {function: count, window: 24h}
      amount_10m: {function: sum, column: amount, window: 10m}
      amount_1h: {function: sum, column: amount, window: 1h}
      amount_24h: {function: sum, column: amount, window: 24h}
      usual_amount: {function: mean, column: amount, window: 7d}
      countries_7d: {function: distinct_count, column: country, window: 7d}
      devices_7d: {function: distinct_count, column: device, window: 7d}
windows:
  payment_velocity:
    description: Each card's payments in the last ten minutes, every five minutes.
    time: paid_at
    sliding: {size: 10m, every: 5m}
    watermark: 2m
    by: [customer_id, card]
    aggregates: {payments: count(*), amount: sum(amount)}
