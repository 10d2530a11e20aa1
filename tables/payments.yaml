description: One row for each card payment.
source: {topic: shop.public.payments, format: debezium}
key: [id]
columns:
  id: bigint
  order_id: {type: bigint, references: orders.id}
  customer_id: bigint
  card: string
  amount: decimal(12,2)
  country: string
  device: string
  paid_at: timestamp
