import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** Runs the statements of a file, and prints each change of the last one's result as it comes. */
public class FlinkJob {
    public static void main(String[] arguments) throws Exception {
        Configuration settings = new Configuration();
        for (String key : "rest.bind-address rest.address jobmanager.bind-host taskmanager.bind-host taskmanager.host".split(" ")) {
            settings.setString(key, "127.0.0.1");
        }
        settings.setString("parallelism.default", "1");
        settings.setString("table.local-time-zone", "UTC");
        TableEnvironment tables = TableEnvironment.create(settings);
        for (String statement : Files.readString(Path.of(arguments[0])).split(";\n")) {
            if (statement.startsWith("SET")) {
                tables.getConfig().set(statement.split("'")[1], statement.split("'")[3]);
            } else if (statement.startsWith("CREATE")) {
                tables.executeSql(statement);
            } else {
                tables.executeSql(statement).collect().forEachRemaining(
                    row -> System.out.println(row.getKind().shortString() + " " + row.getField(0)));
            }
        }
    }
}
