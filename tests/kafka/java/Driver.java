import java.io.BufferedReader;
import java.io.FileReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.errors.WakeupException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Kafka's Java client: {@code MODE SETTINGS TOPIC}.
 *
 * <p>{@code produce} and {@code consume} take and give lines of {@code KEY:VALUE}. With {@code -exact} a line is a timestamp, a key,
 * a value, and each header's name and value, all but the first in hexadecimal or "-" for null.
 */
public final class Driver {
    private Driver() {}

    public static void main(String[] args) throws Exception {
        var isExact = args[0].endsWith("-exact");
        if (args[0].startsWith("produce")) {
            produce(settings(args[1]), args[2], isExact);
        } else if (args[0].equals("share")) {
            share(settings(args[1]), args[2]);
        } else {
            consume(settings(args[1]), args[2], isExact);
        }
    }

    static Properties settings(String path) throws IOException {
        var settings = new Properties();
        try (var file = new FileReader(path, StandardCharsets.UTF_8)) {
            settings.load(file);
        }
        return settings;
    }

    private static void produce(Properties settings, String topic, boolean isExact) throws Exception {
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var sent = new ArrayList<Future<RecordMetadata>>();
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            if (settings.containsKey("transactional.id")) {
                producer.initTransactions();
            }
            lines.lines().forEach(line -> sent.add(producer.send(isExact ? exact(topic, line) : plain(topic, line))));
        }
        for (var delivery : sent) {
            delivery.get();
        }
    }

    /** Runs until it is asked to end, and then leaves its group. */
    private static void consume(Properties settings, String topic, boolean isExact) {
        var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        var closed = new Semaphore(0);
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            consumer.wakeup();
            closed.acquireUninterruptibly();
        }));
        try (consumer) {
            consumer.subscribe(List.of(topic));
            while (true) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var line = new StringBuilder(record.partition() + " " + record.offset() + " ");
                    if (isExact) {
                        line.append(record.timestamp() + " " + hex(record.key()) + " " + hex(record.value()));
                        for (var header : record.headers()) {
                            line.append(" " + hex(header.key().getBytes(StandardCharsets.UTF_8)) + " " + hex(header.value()));
                        }
                    } else {
                        line.append(text(record.key()) + ":" + text(record.value()));
                    }
                    System.out.println(line);
                }
            }
        } catch (WakeupException expected) {
            System.out.flush();
        } finally {
            closed.release();
        }
    }

    private static void share(Properties settings, String topic) {
        try (var consumer = new KafkaShareConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of(topic));
            while (consumer.poll(Duration.ofSeconds(1)).isEmpty()) {
                continue;
            }
        }
    }

    private static ProducerRecord<byte[], byte[]> plain(String topic, String line) {
        var parts = line.split(":", 2);
        return new ProducerRecord<>(topic, parts[0].getBytes(StandardCharsets.UTF_8), parts[1].getBytes(StandardCharsets.UTF_8));
    }

    private static ProducerRecord<byte[], byte[]> exact(String topic, String line) {
        var parts = line.split(" ", -1);
        var record = new ProducerRecord<>(topic, null, Long.valueOf(parts[0]), bytes(parts[1]), bytes(parts[2]));
        for (var at = 3; at < parts.length; at += 2) {
            record.headers().add(text(bytes(parts[at])), bytes(parts[at + 1]));
        }
        return record;
    }

    private static String text(byte[] bytes) {
        return new String(bytes, StandardCharsets.UTF_8);
    }

    private static byte[] bytes(String hex) {
        return hex.equals("-") ? null : HexFormat.of().parseHex(hex);
    }

    private static String hex(byte[] bytes) {
        return bytes == null ? "-" : HexFormat.of().formatHex(bytes);
    }
}
