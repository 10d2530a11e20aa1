# yaml-language-server: $schema=../.lakehouse/schemas/table.json
description: One row for each page view. A click that was sent twice is here once.
owners: [web]
source: {topic: shop.clicks, format: plain}
unique_by: [event_id]
subject: customer_id
columns:
  event_id: string
  customer_id: bigint
  device: string
  page: string
  clicked_at: timestamp
