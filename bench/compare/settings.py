"""Every setting that is not a system's default, apart from addresses and TLS. The report repeats them.

Cauce runs as `cauce dev up` starts it, and its client with the default options. The memory row makes both systems lean.
"""

from typing import NamedTuple

Settings = dict[str, object]

KAFKA: Settings = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    # Six, rather than fifty of each, which one application would not use.
    "offsets.topic.num.partitions": 6,
    "transaction.state.log.num.partitions": 6,
    # The payments' times are years old and months apart.
    "log.retention.ms": -1,
    "log.roll.ms": 10**13,
    # It is also how often a broker looks for logs to delete.
    "log.segment.delete.delay.ms": 1000,
    # A follower's first fetch of a new topic may fail, and `acks=all` then waits this long.
    "replica.fetch.backoff.ms": 10,
    "log.cleaner.dedupe.buffer.size": 16 << 20,
    "replica.fetch.max.bytes": 4 << 20,
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
    "replica.socket.receive.buffer.bytes": -1,
    # These let Streams notice a dead instance, and end its transaction, within FAILOVER_TIMEOUTS_MS.
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 200,
}
KAFKA_SYNCED: Settings = KAFKA | {"log.flush.interval.messages": 1}
# For the alerts: a broker holds a transaction's first write this long if the last transaction is still being completed.
KAFKA_PROMPT: Settings = KAFKA | {"add.partitions.to.txn.retry.backoff.ms": 1}

# The batch and the buffer are those of Cauce's client.
BULK_CLIENT: Settings = {
    "acks": "all",
    "batch.size": 512 << 10,
    "buffer.memory": 32 << 20,
    "linger.ms": 20,
    "max.request.size": 4 << 20,
    "max.partition.fetch.bytes": 2 << 20,
    "max.poll.records": 10_000,
    "isolation.level": "read_committed",
    "send.buffer.bytes": -1,
    "receive.buffer.bytes": -1,
}
# For the inputs and outputs of the rows that flood a rule, in both systems. Nothing else is compressed.
PAYMENTS_CODEC = "lz4"
PAYMENTS_CLIENT: Settings = BULK_CLIENT | {"compression.type": PAYMENTS_CODEC}
# An unfilled batch holds its whole size of the buffer.
PROMPT_CLIENT: Settings = BULK_CLIENT | {"linger.ms": 0, "batch.size": 128 << 10}
# Kafka's default. On few cores, fewer requests may more than make up for the wait.
LINGERING_CLIENT: Settings = PROMPT_CLIENT | {"linger.ms": 5}

STREAMS: Settings = {
    "processing.guarantee": "exactly_once_v2",
    "replication.factor": 3,
    "default.dsl.store": "in_memory",
    "send.buffer.bytes": -1,
    "receive.buffer.bytes": -1,
}
BULK_STREAMS: Settings = STREAMS | {
    "commit.interval.ms": 1000,
    "num.stream.threads": 2,
    "statestore.cache.max.bytes": 64 << 20,
    "producer.batch.size": 512 << 10,
    "producer.linger.ms": 100,
    "producer.compression.type": PAYMENTS_CODEC,
    "max.partition.fetch.bytes": 2 << 20,
}
LEAN_STREAMS: Settings = BULK_STREAMS | {"num.stream.threads": 1, "statestore.cache.max.bytes": 16 << 20}
PROMPT_STREAMS: Settings = STREAMS | {
    "statestore.cache.max.bytes": 0,
    "poll.ms": 1,
    "producer.linger.ms": 0,
    # A transaction that begins before the last has been completed is refused, and tried again after this long.
    "retry.backoff.ms": 1,
}
COMMIT_INTERVALS_MS = (10, 30, 100)
STANDBY_STREAMS: Settings = PROMPT_STREAMS | {
    "commit.interval.ms": 100,
    "num.standby.replicas": 1,
    "heartbeat.interval.ms": 100,
}
# Of the session and of a transaction. The shorter they are, the likelier a busy instance is taken for dead.
FAILOVER_TIMEOUTS_MS = (1000, 2000)


class Jvm(NamedTuple):
    broker: str
    streams: str
    driver: str = "-XX:+UseParallelGC -Xms1g -Xmx1g -XX:MaxDirectMemorySize=2g"


BULK_JVM = Jvm(broker="-XX:+UseParallelGC -Xms1g -Xmx1g", streams="-XX:+UseParallelGC -Xms2g -Xmx2g")
# The collector and its goal are those of Kafka's start script.
PROMPT_JVM = Jvm(*["-XX:+UseG1GC -XX:MaxGCPauseMillis=20 -Xms1g -Xmx1g"] * 3)
LEAN_JVM = Jvm(broker="-XX:+UseSerialGC -Xms32m -Xmx256m", streams="-XX:+UseSerialGC -Xms32m -Xmx384m")
# The least that a broker takes.
LEAN_CAUCE_MEMORY = "256 MiB"

JETSTREAM: Settings = {}
JETSTREAM_SYNCED: Settings = {"sync_interval": "always"}
