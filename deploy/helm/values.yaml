# For Dagster's own chart: helm install lakehouse dagster/dagster --version 1.13.27 -f values.yaml
# The project's `production` environment needs storage on S3, kafka and spark.remote, since each run is a pod of its own.
# Create the secret dagster-postgresql-secret first, with the key postgresql-password.
generatePostgresqlPasswordSecret: false
postgresql:
  enabled: false
  postgresqlHost: postgres.example.internal
  postgresqlUsername: dagster
  postgresqlDatabase: dagster
  postgresqlPassword: ""
  # dagster-postgres fails on psycopg 3, which SQLAlchemy takes by default.
  postgresqlScheme: postgresql+psycopg2

serviceAccount:
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/lakehouse

telemetry: {enabled: false}
# The UI has no login. Reach it with kubectl port-forward, or put a proxy that has one in front.
ingress: {enabled: false}
dagsterWebserver:
  service: {type: ClusterIP, port: 80}

dagsterDaemon:
  sensors: {useThreads: true, numWorkers: 4}
  runCoordinator:
    config:
      queuedRunCoordinator: {maxConcurrentRuns: 8, dequeueIntervalSeconds: 1}
  # A sensor waits while its table has an active run, so a run whose pod died must be noticed.
  runMonitoring: {enabled: true, pollIntervalSeconds: 30, startTimeoutSeconds: 3600, maxResumeRunAttempts: 0}

computeLogManager:
  type: S3ComputeLogManager
  config:
    s3ComputeLogManager: {bucket: acme-lake, prefix: compute-logs, skipEmptyFiles: true}

dagster-user-deployments:
  serviceAccount:
    annotations:
      eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/lakehouse
  deployments:
    - name: lakehouse
      image: {repository: registry.example.com/acme/lakehouse, tag: "0.1.0", pullPolicy: IfNotPresent}
      dagsterApiGrpcArgs: [--module-name, lakehouse_orchestration.definitions, --attribute, defs]
      port: 3030
      includeConfigInLaunchedRuns: {enabled: true}
      env:
        - {name: LAKEHOUSE_ENV, value: production}
        - {name: AWS_REGION, value: us-east-1}
      resources:
        requests: {cpu: 500m, memory: 1Gi}
