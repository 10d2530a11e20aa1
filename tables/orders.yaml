# yaml-language-server: $schema=../.lakehouse/schemas/table.json
description: One row for each order. An order that is abandoned before payment is deleted.
owners: [sales]
source: {topic: shop.public.orders, format: debezium}
key: [id]
subject: customer_id
columns:
  id: bigint
  customer_id: {type: bigint, references: customers.id}
  sku: {type: string, references: inventory.sku}
  quantity: int
  amount: {type: "decimal(12,2)", nullable: false}
  status: string
  placed_at: timestamp
layout: {zorder_by: [placed_at]}
rules:
  - {name: amount_not_negative, sql: amount >= 0}
expectations:
  - {type: expect_column_mean_to_be_between, column: amount, max_value: 5000, on_fail: block}
