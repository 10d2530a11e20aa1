package lakehouse;

import java.io.File;
import java.io.FilterOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.net.URI;
import java.net.URISyntaxException;
import java.nio.channels.FileChannel;
import java.nio.file.OpenOption;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.DelegateToFileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;

/** Hadoop's local file system, where a file is on the disk once it is closed, and so before a commit names it. */
public class SyncingFileSystem extends RawLocalFileSystem {
    static void sync(File fileOrFolder) throws IOException {
        FileChannel channel = FileChannel.open(fileOrFolder.toPath(), new OpenOption[0]);
        try {
            channel.force(true);
        } finally {
            channel.close();
        }
    }

    protected OutputStream createOutputStreamWithMode(Path path, boolean append, FsPermission permission)
            throws IOException {
        return new SyncedOnClose(super.createOutputStreamWithMode(path, append, permission), pathToFile(path));
    }

    protected boolean mkOneDirWithMode(Path path, File folder, FsPermission permission) throws IOException {
        boolean isNew = super.mkOneDirWithMode(path, folder, permission);
        if (isNew) {
            sync(folder.getParentFile());
        }
        return isNew;
    }

    public boolean rename(Path source, Path destination) throws IOException {
        boolean isRenamed = super.rename(source, destination);
        if (isRenamed) {
            sync(pathToFile(destination).getParentFile());
        }
        return isRenamed;
    }

    static class SyncedOnClose extends FilterOutputStream {
        private File unsynced;

        SyncedOnClose(OutputStream stream, File file) {
            super(stream);
            unsynced = file;
        }

        public void write(byte[] bytes, int offset, int length) throws IOException {
            out.write(bytes, offset, length);
        }

        public void close() throws IOException {
            super.close();
            // A stream may be closed again after its file has been renamed.
            File file = unsynced;
            unsynced = null;
            if (file != null) {
                sync(file);
                sync(file.getParentFile());
            }
        }
    }

    /** The same behind Hadoop's other interface, through which a stream writes its checkpoints. */
    public static class ForCheckpoints extends DelegateToFileSystem {
        public ForCheckpoints(URI uri, Configuration configuration) throws IOException, URISyntaxException {
            super(uri, new SyncingFileSystem(), configuration, "file", false);
        }

        public int getUriDefaultPort() {
            return -1;
        }

        public boolean isValidName(String name) {
            return true;
        }
    }
}
