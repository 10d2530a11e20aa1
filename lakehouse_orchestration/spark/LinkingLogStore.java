package lakehouse;

import java.io.IOException;
import java.io.Writer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.OpenOption;
import java.util.Iterator;
import java.util.UUID;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;

/**
 * Commits to a folder with a hard link, which fails if the version is there. Delta's own local store excludes only
 * the writers of its JVM, and would overwrite a commit that the in-process writer made at the same moment.
 */
public class LinkingLogStore extends io.delta.storage.LocalLogStore {
    public LinkingLogStore(Configuration configuration) {
        super(configuration);
    }

    public void write(Path path, Iterator actions, Boolean overwrite, Configuration configuration) throws IOException {
        if (overwrite.booleanValue()) {
            super.write(path, actions, overwrite, configuration);
            return;
        }
        java.io.File commit = new java.io.File(path.toUri().getPath());
        String draftName = "." + commit.getName() + "." + UUID.randomUUID() + ".tmp";
        java.nio.file.Path draft = new java.io.File(commit.getParentFile(), draftName).toPath();
        try {
            Writer lines = Files.newBufferedWriter(draft, StandardCharsets.UTF_8, new OpenOption[0]);
            try {
                while (actions.hasNext()) {
                    lines.write(actions.next() + "\n");
                }
            } finally {
                lines.close();
            }
            SyncingFileSystem.sync(draft.toFile());
            Files.createLink(commit.toPath(), draft);
            SyncingFileSystem.sync(commit.getParentFile());
        } finally {
            Files.deleteIfExists(draft);
        }
    }
}
