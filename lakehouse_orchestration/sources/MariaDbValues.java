package lakehouse;

import io.debezium.spi.converter.ConvertedField;
import io.debezium.spi.converter.CustomConverter;
import io.debezium.spi.converter.RelationalColumn;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Properties;
import java.util.UUID;
import org.apache.kafka.connect.data.SchemaBuilder;

/** Converts the two types whose values Debezium 3.6 gets wrong when it reads them from the binlog. */
public class MariaDbValues implements CustomConverter {
    public void configure(Properties settings) {}

    public void converterFor(ConvertedField field, CustomConverter.ConverterRegistration registration) {
        String type = ((RelationalColumn) field).typeName().toUpperCase();
        if (type.equals("UUID")) {
            registration.register(SchemaBuilder.string().name("io.debezium.data.Uuid"), new AsUuid());
        } else if (type.equals("BOOLEAN")) {
            registration.register(SchemaBuilder.int16(), new AsInteger());
        }
    }

    /** The binlog leaves out a UUID's last bytes if they are zero, and Debezium puts them back at its start. */
    static class AsUuid implements CustomConverter.Converter {
        public Object convert(Object value) {
            if (!(value instanceof byte[])) {
                return value == null ? null : value.toString();
            }
            ByteBuffer bytes = ByteBuffer.wrap(Arrays.copyOf((byte[]) value, 16));
            return new UUID(bytes.getLong(0), bytes.getLong(8)).toString();
        }
    }

    /** A BOOLEAN column is a TINYINT and can hold 2, which Debezium would send as true. */
    static class AsInteger implements CustomConverter.Converter {
        public Object convert(Object value) {
            if (value == null || value instanceof Number) {
                return value == null ? null : Short.valueOf(((Number) value).shortValue());
            }
            // A column's default comes as it was written.
            String text = value.toString().toLowerCase();
            return Short.valueOf(text.equals("true") ? "1" : text.equals("false") ? "0" : text);
        }
    }
}
