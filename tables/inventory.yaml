# yaml-language-server: $schema=../.lakehouse/schemas/table.json
description: The stock of each product.
owners: [warehouse]
source: {topic: shop.public.inventory, format: debezium}
key: [sku]
columns:
  sku: string
  on_hand: int
  reorder_level: int
  unit_price: decimal(12,2)
