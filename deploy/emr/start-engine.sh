#!/usr/bin/env bash
# An EMR step that starts the Connect server on the primary node, as a systemd service:
#   start-engine.sh s3://BUCKET/PREFIX ENVIRONMENT [ADDRESS]
# The prefix holds lakehouse.yaml and this package's wheel. The server brings its own Spark and Delta, which YARN
# hands to the executors, so the release's versions do not matter. The nodes need Java 17, and this one Python 3.11.
set -euo pipefail

source=${1:?name the prefix that holds lakehouse.yaml and the wheel}
environment=${2:?name an environment of lakehouse.yaml}
address=${3:-127.0.0.1}
home=/mnt/lakehouse
java_home=${LAKEHOUSE_JAVA_HOME:-/usr/lib/jvm/jre-17}

sudo install -d -o "$(id -un)" "$home"
aws s3 sync "$source" "$home"
python3.11 -m venv "$home/venv"
"$home/venv/bin/pip" install --quiet "$home"/lakehouse_orchestration-*.whl

# The release's own core-site.xml names file systems and signers that Apache's jars do not have.
mkdir -p "$home/hadoop"
cp /etc/hadoop/conf/{yarn,hdfs}-site.xml "$home/hadoop"
cat >"$home/hadoop/core-site.xml" <<XML
<configuration>
  <property><name>fs.defaultFS</name><value>$(hdfs getconf -confKey fs.defaultFS)</value></property>
</configuration>
XML

sudo tee /etc/systemd/system/lakehouse-engine.service >/dev/null <<UNIT
[Unit]
Description=Spark Connect for the lakehouse
After=network-online.target

[Service]
User=$(id -un)
WorkingDirectory=$home
Environment=HADOOP_CONF_DIR=$home/hadoop JAVA_HOME=$java_home LAKEHOUSE_CACHE=$home/cache
Environment=AWS_REGION=$(jq -r .region /mnt/var/lib/info/extraInstanceData.json)
ExecStart=$home/venv/bin/lakehouse engine --env $environment --master yarn --host $address
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
UNIT
sudo systemctl daemon-reload
sudo systemctl enable --now lakehouse-engine
