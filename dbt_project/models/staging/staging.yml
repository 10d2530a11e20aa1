version: 2

models:
  - {name: stg_clicks, description: "One row for each page view, with its day (UTC)."}
  - {name: stg_customers, description: One row for each customer as they are now.}
  - {name: stg_customer_history, description: One row for each interval in which a customer stayed the same.}
  - {name: stg_orders, description: "One row for each order, with its day (UTC) and whether it is paid."}
  - {name: stg_payments, description: One row for each card payment.}
