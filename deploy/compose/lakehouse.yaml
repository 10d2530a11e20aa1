storage: s3://lake/shop
s3: {allow_http: true}
kafka: {bootstrap_servers: "kafka:19092"}
schema_registry: {url: "http://registry:8081"}
catalog: {uri: "thrift://metastore:9083"}
dagster:
  postgres_url: postgresql://postgres:${POSTGRES_PASSWORD}@postgres:5432/dagster
  compute_logs: s3://lake/compute-logs
monitoring: {prometheus: "0.0.0.0:9464"}
access:
  roles:
    analysts:
      users: [analyst]
      tables:
        gold.daily_revenue:
        silver.orders:
        silver.customers: {masks: {email: hash, name: null}}
