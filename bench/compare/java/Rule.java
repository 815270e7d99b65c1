import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.StreamReadFeature;
import com.fasterxml.jackson.core.io.NumberOutput;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/**
 * The example functions of the same names, written for speed: the Processor API, a streaming JSON parser, and one read and
 * one write of a packed array for each payment. They count on each key's payments coming in the order of their times.
 */
abstract class Rule extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
    static final String STORE = "recent";
    /** A payment in a key's state: its time and its amount. */
    private static final int ENTRY_BYTES = 16;
    private static final JsonFactory JSON = JsonFactory.builder().enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER).build();

    KeyValueStore<byte[], byte[]> store;

    @Override
    public void init(ProcessorContext<byte[], byte[]> context) {
        super.init(context);
        store = context.getStateStore(STORE);
    }

    @Override
    public void process(Record<byte[], byte[]> payment) {
        try (var fields = JSON.createParser(payment.value())) {
            fields.nextToken();
            var output = answer(payment, fields);
            if (output != null) {
                context().forward(payment.withValue(output.getBytes(UTF_8)));
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    abstract String answer(Record<byte[], byte[]> payment, JsonParser fields) throws IOException;

    /** Adds a payment to its key's, and returns those within the window. */
    ByteBuffer remember(Record<byte[], byte[]> payment, long amount, long window) {
        var stored = store.get(payment.key());
        var before = ByteBuffer.wrap(stored == null ? new byte[0] : stored);
        while (before.hasRemaining() && before.getLong(before.position()) <= payment.timestamp() - window) {
            before.position(before.position() + ENTRY_BYTES);
        }
        var after = ByteBuffer.allocate(before.remaining() + ENTRY_BYTES).put(before).putLong(payment.timestamp()).putLong(amount);
        store.put(payment.key(), after.array());
        return after.flip();
    }

    static final class Velocity extends Rule {
        private static final int PAYMENTS_MAX = 3;
        private static final long WINDOW = 60_000;

        @Override
        public void init(ProcessorContext<byte[], byte[]> context) {
            super.init(context);
            // Streams has no timers for keys. A rare sweep is the cheapest way to forget quiet cards.
            context.schedule(Duration.ofMillis(10 * WINDOW), PunctuationType.STREAM_TIME, this::sweep);
        }

        private void sweep(long now) {
            try (var cards = store.all()) {
                cards.forEachRemaining(card -> {
                    if (ByteBuffer.wrap(card.value).getLong(card.value.length - ENTRY_BYTES) <= now - WINDOW) {
                        store.put(card.key, null);
                    }
                });
            }
        }

        @Override
        String answer(Record<byte[], byte[]> payment, JsonParser fields) throws IOException {
            long cents = 0, total = 0;
            for (String name; (name = fields.nextFieldName()) != null; ) {
                fields.nextToken();
                cents = name.equals("cents") ? fields.getLongValue() : cents;
            }
            var recent = remember(payment, cents, WINDOW);
            int count = recent.limit() / ENTRY_BYTES;
            if (count <= PAYMENTS_MAX) {
                return null;
            }
            for (int at = Long.BYTES; at < recent.limit(); at += ENTRY_BYTES) {
                total += recent.getLong(at);
            }
            return "{\"payments\":" + count + ",\"cents\":" + total + "}";
        }
    }

    static final class Features extends Rule {
        private static final long DAY = 86_400_000;
        private static final int[] WINDOW_DAYS = {1, 7, 30};

        @Override
        String answer(Record<byte[], byte[]> payment, JsonParser fields) throws IOException {
            long id = 0;
            double amount = 0;
            for (String name; (name = fields.nextFieldName()) != null; ) {
                fields.nextToken();
                id = name.equals("TRANSACTION_ID") ? fields.getLongValue() : id;
                amount = name.equals("TX_AMOUNT") ? fields.getDoubleValue() : amount;
            }
            var history = remember(payment, Double.doubleToRawLongBits(amount), 30 * DAY);
            var features = new StringBuilder(320).append("{\"TRANSACTION_ID\":").append(id);
            for (int days : WINDOW_DAYS) {
                int count = 0;
                double total = 0;
                for (int at = 0; at < history.limit(); at += ENTRY_BYTES) {
                    if (history.getLong(at) > payment.timestamp() - days * DAY) {
                        count++;
                        total += history.getDouble(at + Long.BYTES);
                    }
                }
                features.append(",\"CUSTOMER_ID_NB_TX_").append(days).append("DAY_WINDOW\":").append(count);
                features.append(",\"CUSTOMER_ID_AVG_AMOUNT_").append(days).append("DAY_WINDOW\":");
                features.append(NumberOutput.toString(total / count, true));
            }
            return features.append('}').toString();
        }
    }
}
