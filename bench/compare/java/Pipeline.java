import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.LagInfo;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.ProcessorSupplier;
import org.apache.kafka.streams.state.Stores;

/**
 * One instance of Kafka Streams. Its arguments are a properties file, the rule, the input and the output. It answers each
 * line of its standard input with its status.
 */
public final class Pipeline {
    public static void main(String[] args) throws Exception {
        var settings = Utils.loadProps(args[0]);
        ProcessorSupplier<byte[], byte[], byte[], byte[]> rule = switch (args[1]) {
            case "velocity" -> Rule.Velocity::new;
            case "customer-features" -> Rule.Features::new;
            default -> throw new IllegalArgumentException("no such rule: " + args[1]);
        };
        var bytes = Serdes.ByteArray();
        var engine = "in_memory".equals(settings.get("default.dsl.store"))
                ? Stores.inMemoryKeyValueStore(Rule.STORE)
                : Stores.persistentKeyValueStore(Rule.STORE);
        var store = Stores.keyValueStoreBuilder(engine, bytes, bytes);
        var topology = new Topology()
                .addSource("payments", bytes.deserializer(), bytes.deserializer(), args[2])
                .addProcessor("rule", rule, "payments")
                .addStateStore("0".equals(settings.get("statestore.cache.max.bytes")) ? store : store.withCachingEnabled(), "rule")
                .addSink("outputs", args[3], bytes.serializer(), bytes.serializer(), "rule");
        try (var streams = new KafkaStreams(topology, settings)) {
            streams.start();
            var lines = new BufferedReader(new InputStreamReader(System.in, UTF_8));
            while (lines.readLine() != null) {
                System.out.println(status(streams));
            }
        }
    }

    private static String status(KafkaStreams streams) {
        if (streams.state() != KafkaStreams.State.RUNNING) {
            return "{\"ready\": false, \"active\": 0, \"standby\": 0}";
        }
        var threads = streams.metadataForLocalThreads();
        var lags = streams.allLocalStorePartitionLags().values().stream().flatMap(store -> store.values().stream());
        // A transaction's marker takes an offset, which a standby may never come to.
        return "{\"ready\": %b, \"active\": %d, \"standby\": %d}".formatted(
                lags.mapToLong(LagInfo::offsetLag).allMatch(lag -> lag < 10),
                threads.stream().mapToInt(thread -> thread.activeTasks().size()).sum(),
                threads.stream().mapToInt(thread -> thread.standbyTasks().size()).sum());
    }
}
