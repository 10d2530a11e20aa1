package lakehouse;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.FileAlreadyExistsException;
import java.util.Arrays;
import java.util.Iterator;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStreamBuilder;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;

/**
 * Commits with S3's If-None-Match. Delta's own store looks and then writes, so two drivers can both win a version.
 * Janino compiles this, so it has no generics, lambdas or annotations.
 */
public class ConditionalLogStore extends io.delta.storage.S3SingleDriverLogStore {
    public ConditionalLogStore(Configuration configuration) {
        super(configuration);
    }

    public void write(Path path, Iterator actions, Boolean overwrite, Configuration configuration) throws IOException {
        if (overwrite.booleanValue()) {
            super.write(path, actions, overwrite, configuration);
            return;
        }
        ByteArrayOutputStream lines = new ByteArrayOutputStream();
        while (actions.hasNext()) {
            lines.write((actions.next() + "\n").getBytes(StandardCharsets.UTF_8));
        }
        FileSystem files = path.getFileSystem(configuration);
        FSDataOutputStreamBuilder builder = files.createFile(path);
        builder.must("fs.option.create.conditional.overwrite", "true");
        try {
            OutputStream object = (OutputStream) builder.build();
            lines.writeTo(object);
            object.close();
        } catch (IOException failure) {
            if (!files.exists(path)) {
                throw failure;
            }
            // A retry is refused too when its first try landed. Delta would then commit the same rows again.
            if (!Arrays.equals(stored(files, path), lines.toByteArray())) {
                throw new FileAlreadyExistsException(path.toString());
            }
        }
    }

    private static byte[] stored(FileSystem files, Path path) throws IOException {
        InputStream object = files.open(path);
        try {
            return object.readAllBytes();
        } finally {
            object.close();
        }
    }
}
