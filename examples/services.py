"""A real Kafka broker and a real HDFS on 127.0.0.1, for the examples and the tests.

They need Java 17 and Maven. Their jars are fetched once, into `.maven_cache` in the clone.
"""

import hashlib
import re
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pyspark
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic

CACHE = Path(__file__).resolve().parents[1] / ".maven_cache"
HOST = "127.0.0.1"
PATIENCE = 180  # seconds, for anything that a service is asked to do
LOGGER = "org.slf4j:slf4j-simple:1.7.36"
KAFKA = ["org.apache.kafka:kafka_2.13:4.4.0", LOGGER]
HADOOP = [
    "org.apache.hadoop:hadoop-client-minicluster:3.4.2",
    # The mini cluster is test code, and uses these without declaring them.
    "junit:junit:4.13.2",
    "org.mockito:mockito-core:4.11.0",
    LOGGER,
]
# Short-lived JVMs start much faster without the optimizing compiler.
JAVA = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>local</groupId><artifactId>jars</artifactId><version>0</version>
  <dependencies>{}</dependencies>
</project>"""
DEPENDENCY = """<dependency>
  <groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>
</dependency>"""


def fetch(artifacts):
    """A folder with the jars of these `group:artifact:version`, and of all that they need."""
    folder = CACHE / hashlib.sha256(" ".join(artifacts).encode()).hexdigest()[:12]
    if not folder.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as draft:
            dependencies = "".join(DEPENDENCY.format(*name.split(":")) for name in artifacts)
            Path(draft, "pom.xml").write_text(POM.format(dependencies))
            command = ["mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies"]
            done = subprocess.run(command, cwd=draft, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(
                    f"Maven could not fetch {artifacts}:\n{done.stdout}{done.stderr}"
                )
            # Moved into place last, so that an interrupted fetch is not taken as whole.
            Path(draft, "target", "dependency").rename(folder)
    return folder


def connector_jars():
    """The jars of the Kafka connector for the installed Spark, without those that Spark has."""

    def artifact(jar):
        return re.split(r"-\d[^-]*(-\d+)?\.jar", jar.name)[0]

    present = {artifact(jar) for jar in Path(pyspark.__file__).parent.glob("jars/*.jar")}
    (scala,) = (name.partition("_")[2] for name in present if name.startswith("spark-core_"))
    folder = fetch([f"org.apache.spark:spark-sql-kafka-0-10_{scala}:{pyspark.__version__}"])
    return [jar for jar in sorted(folder.iterdir()) if artifact(jar) not in present]


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


class Java:
    """Runs one class at a time from the jars of `artifacts`, with its output in `folder`/log."""

    def __init__(self, artifacts, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self._command = [*JAVA, "-cp", f"{fetch(artifacts)}/*"]
        self._folder, self._process = folder, None

    def start(self, *arguments):
        with (self._folder / "log").open("a") as log:
            command = [*self._command, *map(str, arguments)]
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)

    def run(self, *arguments):
        self.start(*arguments)
        if self._process.wait(PATIENCE):
            raise self._failure()

    def wait_until(self, is_ready):
        deadline = time.monotonic() + PATIENCE
        while not is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise self._failure()
            time.sleep(0.1)

    def stop(self):
        self._process.terminate()
        self._process.wait(PATIENCE)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def _failure(self):
        log = (self._folder / "log").read_text()[-5000:]
        return RuntimeError(f"The service in {self._folder} is not ready. Its log ends:\n{log}")


class Kafka:
    """One broker that is its own KRaft controller.

    `servers` is the value for `kafka.bootstrap.servers`, and `jars` is that for `spark.jars`.
    """

    def __init__(self, java, port):
        self.servers = f"{HOST}:{port}"
        self.jars = ",".join(map(str, connector_jars()))
        self._java = java
        self._client = {"bootstrap.servers": self.servers, "log_level": 0}

    def start(self):
        self._java.start("kafka.Kafka", "server.properties")
        self._java.wait_until(self._is_serving)

    def restart(self):
        """Shut the broker down, and start it with the same port and messages."""
        self._java.stop()
        self.start()

    def create_topic(self, topic, partitions=1):
        admin = AdminClient(self._client)
        admin.create_topics([NewTopic(topic, partitions)])[topic].result(PATIENCE)
        self._java.wait_until(lambda: self._is_serving(topic))

    def produce(self, topic, messages):
        """Send (key, value) pairs of text, bytes or None, and wait until the broker has them."""
        producer, errors = Producer(self._client | {"enable.idempotence": True}), []
        for key, value in messages:
            producer.produce(topic, value, key, on_delivery=lambda error, _: errors.append(error))
        if producer.flush(PATIENCE) or any(errors):
            raise RuntimeError(f"Not all messages reached {topic!r}: {set(errors) - {None}}")

    def consume(self, topic):
        """All the (key, value) pairs of bytes that the topic holds now, partition by partition."""
        options = {"group.id": "reader", "enable.auto.commit": False, "enable.partition.eof": True}
        messages = []
        with closing(Consumer(self._client | options)) as consumer:
            for partition in sorted(consumer.list_topics(topic, PATIENCE).topics[topic].partitions):
                consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING)])
                while (message := consumer.poll(PATIENCE)) is not None and not message.error():
                    messages.append((message.key(), message.value()))
                if message is None or message.error().code() != KafkaError._PARTITION_EOF:
                    raise RuntimeError(f"Could not read {topic!r} to its end.")
        return messages

    def _is_serving(self, topic=None):
        """Whether the broker answers, and leads each partition of the topic or of all topics."""
        try:
            cluster = AdminClient(self._client).list_topics(topic, timeout=1)
        except KafkaException:
            return False
        return bool(cluster.brokers) and all(
            found.partitions and all(part.leader >= 0 for part in found.partitions.values())
            for found in cluster.topics.values()
        )


@contextmanager
def kafka(folder):
    """A running `Kafka`, which keeps its messages and its log in `folder`."""
    folder, (port, controller) = Path(folder).resolve(), free_ports(2)
    java = Java(KAFKA, folder)
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{HOST}:{controller}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{HOST}:{controller}",
        "log.dirs": "data",
        "auto.create.topics.enable": "false",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
    }
    lines = (f"{name}={value}\n" for name, value in settings.items())
    (folder / "server.properties").write_text("".join(lines))
    try:
        cluster = f"--cluster-id={uuid.uuid4().hex[:21]}A"  # 16 bytes in Base64
        java.run("kafka.tools.StorageTool", "format", cluster, "--config=server.properties")
        broker = Kafka(java, port)
        broker.start()
        yield broker
    finally:
        java.kill()


@contextmanager
def hdfs(folder):
    """The URL of a name node with one data node, which keep their files and log in `folder`."""
    folder, (port,) = Path(folder).resolve(), free_ports(1)
    java, details = Java(HADOOP, folder), folder / "details.json"  # written once the cluster is up
    options = ["-format", "-nnport", port, "-writeDetails", details]
    storage = ["-D", f"hdfs.minidfs.basedir={folder / 'data'}"]
    try:
        java.start("org.apache.hadoop.test.MiniDFSClusterManager", *options, *storage)
        java.wait_until(details.exists)
        yield f"hdfs://{HOST}:{port}"
    finally:
        java.kill()
