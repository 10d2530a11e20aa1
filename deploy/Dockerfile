# From the repository's root: docker build -f deploy/Dockerfile -t lakehouse .
# It holds the example shop. For your own project, build with --target tools, and copy the project to /project.
FROM python:3.11-slim-bookworm AS tools

# Debian keeps only the newest version of a package, so a pin would soon break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*

ENV LAKEHOUSE_CACHE=/opt/lakehouse DAGSTER_DISABLE_TELEMETRY=1 DO_NOT_TRACK=1
COPY . /source
RUN pip install --no-cache-dir --constraint /source/requirements.lock /source dagster-k8s==0.29.27 \
    && lakehouse jars \
    && useradd --create-home --uid 1000 lakehouse \
    && install -d -o lakehouse /project /project/.lakehouse \
    && chown -R lakehouse /opt/lakehouse
USER 1000
WORKDIR /project
ENV LAKEHOUSE_PROJECT=/project

FROM tools AS shop
COPY --chown=lakehouse lakehouse.yaml workspace.yaml dagster.yaml ./
COPY --chown=lakehouse tables tables
COPY --chown=lakehouse dbt_project dbt_project
CMD ["lakehouse", "up", "--wait"]
