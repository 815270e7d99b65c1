import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.Properties;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.tools.ProducerPerformance;

/** The driver for Kafka's Java client. driver.py describes its commands. Its argument is a properties file. */
public final class Load {
    private static final int POOL_BYTES = 16 << 20;
    private static final int OUTPUT_BYTES_MAX = 400;
    private static final Duration SILENCE_MAX = Duration.ofSeconds(120);
    private static final Duration SURPLUS_WAIT = Duration.ofMillis(500);

    private final String file;
    private final Properties settings;

    private Load(String file) throws Exception {
        this.file = file;
        settings = Utils.loadProps(file);
    }

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> failOn(error));
        var load = new Load(args[0]);
        var lines = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = lines.readLine()) != null; ) {
            System.out.println(load.obey(line.split("\t")));
        }
    }

    private static void failOn(Throwable error) {
        if (error != null) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private String obey(String[] words) throws Exception {
        var topic = words[1];
        return switch (words[0]) {
            case "create" -> create(topic, Integer.parseInt(words[2]));
            case "delete" -> delete(topic);
            case "produce" -> {
                var numbers = Arrays.stream(words).skip(2).mapToInt(Integer::parseInt).toArray();
                yield numbers[3] == 0
                        ? runTool(topic, numbers[0], numbers[1], numbers[2])
                        : produce(topic, numbers[0], numbers[1], numbers[3]);
            }
            case "read" -> read(topic);
            case "pay" -> pay(topic, words[2], Path.of(words[3]), Long.parseLong(words[4]),
                    Integer.parseInt(words[5]), Integer.parseInt(words[6]), Path.of(words[7]));
            default -> throw new IllegalArgumentException("no such command: " + words[0]);
        };
    }

    private String create(String topic, int partitions) throws Exception {
        try (var admin = Admin.create(settings)) {
            admin.createTopics(List.of(new NewTopic(topic, Optional.of(partitions), Optional.empty()))).all().get();
        }
        // Until every partition has a leader that knows it, the first records would wait.
        try (var consumer = consumer()) {
            consumer.endOffsets(IntStream.range(0, partitions).mapToObj(id -> new TopicPartition(topic, id)).toList());
        }
        return "{}";
    }

    private String delete(String topic) throws Exception {
        try (var admin = Admin.create(settings)) {
            admin.deleteTopics(List.of(topic)).all().get();
        }
        return "{}";
    }

    /** Kafka's own producer tool, in this process so that it stays warm. */
    private String runTool(String topic, int records, int size, int keys) throws Exception {
        // Left to itself, the tool draws a random number for every byte of every record.
        var random = new Random();
        var payloads = Files.write(Path.of(file + ".payloads"), IntStream.range(0, 4096)
                .mapToObj(line -> new String(random.ints(size, '!', '~').toArray(), 0, size)).toList());
        var args = new ArrayList<>(List.of("--topic", topic, "--num-records", "" + records, "--throughput", "-1",
                "--payload-file", payloads.toString(), "--command-config", file));
        if (keys > 0) {
            args.addAll(List.of("--key-distribution", "range", "--record-key-range", "" + keys));
        }
        var answers = System.out;
        var said = new ByteArrayOutputStream();
        System.setOut(new PrintStream(said, true, UTF_8));
        ProducerPerformance.main(args.toArray(String[]::new));
        System.setOut(answers);
        var summary = Pattern.compile("(?m)^" + records + " records sent, ([0-9.]+) records/sec.*99th").matcher(said.toString(UTF_8));
        if (!summary.find()) {
            throw new IllegalStateException("the producer tool said: " + said.toString(UTF_8));
        }
        return "{\"seconds\": %s}".formatted(records / Double.parseDouble(summary.group(1)));
    }

    /** The tool would time a record from when it was sent, and only in whole milliseconds. */
    private String produce(String topic, int records, int size, int rate) {
        var pool = new byte[POOL_BYTES];
        new Random().nextBytes(pool);
        var latencies = new long[records];
        try (var producer = producer(topic)) {
            long began = System.nanoTime();
            for (int sent = 0; sent < records; sent++) {
                int number = sent, start = (int) ((long) sent * size % (POOL_BYTES - size));
                long due = pace(began, sent, rate);
                producer.send(new ProducerRecord<>(topic, Arrays.copyOfRange(pool, start, start + size)), (stored, error) -> {
                    failOn(error);
                    latencies[number] = System.nanoTime() - due;
                });
            }
            producer.flush();
            double seconds = secondsSince(began);
            var settled = Arrays.stream(latencies).skip(records / 5).sorted().toArray();
            return "{\"seconds\": %s, \"p99\": %s}".formatted(seconds, settled[(int) (settled.length * 99L / 100)] / 1e9);
        }
    }

    private String read(String topic) {
        try (var consumer = consumer(topic)) {
            var ends = consumer.endOffsets(consumer.assignment());
            long began = System.nanoTime(), records = 0, bytes = 0;
            consumer.seekToBeginning(ends.keySet());
            while (ends.entrySet().stream().anyMatch(end -> consumer.position(end.getKey()) < end.getValue())) {
                var polled = consumer.poll(SILENCE_MAX);
                if (polled.isEmpty()) {
                    break;
                }
                for (var record : polled) {
                    records++;
                    bytes += record.value().length;
                }
            }
            return "{\"seconds\": %s, \"records\": %d, \"bytes\": %d}".formatted(secondsSince(began), records, bytes);
        }
    }

    private String pay(String input, String output, Path from, long shift, int rate, int expected, Path to) throws Exception {
        try (var producer = producer(input); var consumer = consumer(output); var source = FileChannel.open(from);
                var sink = FileChannel.open(to, StandardOpenOption.CREATE_NEW, StandardOpenOption.WRITE)) {
            var payments = source.map(FileChannel.MapMode.READ_ONLY, 0, source.size()).load();
            var outputs = ByteBuffer.allocateDirect((expected + 1000) * OUTPUT_BYTES_MAX);
            consumer.endOffsets(consumer.assignment()).forEach(consumer::seek);
            System.out.println("{}");

            long began = System.nanoTime();
            var reader = CompletableFuture.supplyAsync(() -> gather(consumer, outputs, expected, began, shift));
            for (int sent = 0; payments.hasRemaining(); sent++) {
                payments.getLong();
                long timestamp = payments.getLong() + shift;
                byte[] key = new byte[payments.getShort()], value = new byte[payments.getShort()];
                payments.get(key).get(value);
                pace(began, sent, rate);
                producer.send(new ProducerRecord<>(input, null, timestamp, key, value), (stored, error) -> failOn(error));
            }
            producer.flush();
            double seconds = reader.get();
            for (outputs.flip(); outputs.hasRemaining(); ) {
                sink.write(outputs);
            }
            return "{\"seconds\": %s}".formatted(seconds);
        }
    }

    /** Returns when the last output came. */
    private static double gather(KafkaConsumer<byte[], byte[]> consumer, ByteBuffer outputs, int expected, long began, long shift) {
        long count = 0, arrival = 0;
        while (System.nanoTime() - began - arrival < (count < expected ? SILENCE_MAX : SURPLUS_WAIT).toNanos()) {
            // It also returns with nothing when it has passed a transaction's marker.
            var polled = consumer.poll(SURPLUS_WAIT);
            arrival = polled.isEmpty() ? arrival : System.nanoTime() - began;
            for (var record : polled) {
                outputs.putLong(arrival / 1000).putLong(record.timestamp() - shift);
                outputs.putShort((short) record.key().length).putShort((short) record.value().length);
                outputs.put(record.key()).put(record.value());
                count++;
            }
        }
        return arrival / 1e9;
    }

    /** Waits until a record is due, and returns when that was. */
    private static long pace(long began, int number, int rate) {
        long due = rate == 0 ? 0 : began + number * 1_000_000_000L / rate;
        for (long wait; rate > 0 && (wait = due - System.nanoTime()) > 0; ) {
            LockSupport.parkNanos(wait);
        }
        return due;
    }

    private static double secondsSince(long began) {
        return (System.nanoTime() - began) / 1e9;
    }

    private KafkaProducer<byte[], byte[]> producer(String topic) {
        var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        producer.partitionsFor(topic);
        return producer;
    }

    private KafkaConsumer<byte[], byte[]> consumer() {
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private KafkaConsumer<byte[], byte[]> consumer(String topic) {
        var consumer = consumer();
        consumer.assign(consumer.partitionsFor(topic).stream().map(it -> new TopicPartition(topic, it.partition())).toList());
        return consumer;
    }
}
