# yaml-language-server: $schema=../.lakehouse/schemas/table.json
description: One row for each customer, as the shop's database has it now.
owners: [sales]
source: {topic: shop.public.customers, format: debezium}
key: [id]
subject: id
columns:
  id: bigint
  name: string
  email: {type: string, nullable: false}
  country: string
  tier: {type: string, description: The loyalty tier. Null until one is earned.}
  joined_at: timestamp
history: true
rules:
  - {name: email_has_at_sign, sql: "email LIKE '%@%'", on_fail: warn}
