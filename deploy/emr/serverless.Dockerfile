# An image for EMR Serverless. BASE is AWS's image of a release that has Python 3.11 or newer, and SPARK is that
# release's version of Spark, from 4.1.1 to 4.2.0.
#   docker build -f deploy/emr/serverless.Dockerfile --build-arg BASE=IMAGE:TAG --build-arg SPARK=4.1.1 .
ARG BASE
# hadolint ignore=DL3006
FROM ${BASE}

ARG SPARK=4.1.1
USER 0
COPY . /source
# The driver uses the release's own PySpark and its own S3A, so only Delta, Kafka, Avro and the log store are added.
# They are chosen by the PySpark that pip has.
RUN sed -i "s/^pyspark==.*/pyspark==${SPARK}/" /source/requirements.lock \
    && python3 -m pip install --no-cache-dir --constraint /source/requirements.lock /source \
    && LAKEHOUSE_CACHE=/opt/lakehouse lakehouse jars \
    && cp /opt/lakehouse/engine-*/*.jar /opt/lakehouse/lakehouse-log-store-*.jar /usr/lib/spark/jars/
# EMR runs a job as this user, by name.
# hadolint ignore=DL3066
USER hadoop:hadoop
