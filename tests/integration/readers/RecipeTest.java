import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;

import java.io.File;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.util.List;
import org.graalvm.visualvm.lib.jfluid.heap.*;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;

/** The recipes of docs/mapping.md, which recipes.c runs, have the results that the page states. */
public class RecipeTest {
    static final String TOKEN = "token-s3cr3t";

    @Rule public final TemporaryFolder directory = new TemporaryFolder();
    File file;
    Dump dump;

    void writeAndOpen(String mode) throws Exception {
        file = new File(directory.getRoot(), "heap.hprof");
        Dump.run(Dump.built("tests/integration/readers/recipes"), mode, file);
        dump = new Dump(file);
    }

    Instance getOnlyInstance(String className) {
        List<Instance> instances = dump.classNamed(className).getInstances();
        assertEquals("instances of " + className, 1, instances.size());
        return instances.get(0);
    }

    Instance getGlobals() {
        return Dump.field(getOnlyInstance("(globals)"), "value");
    }

    @Test
    public void leakedCycleIsInTheDumpAndRanksFirst() throws Exception {
        writeAndOpen("plain");
        Instance cycles = getOnlyInstance("(leaked cycles)");
        assertEquals(cycles, dump.biggest());
        assertEquals(3, Dump.elements(cycles).size());
        long naturalSize = 3 * 8 + 3 * 8;
        long nodeCount = 4;
        assertEquals(naturalSize + 1_000_000 + 64 + 64, cycles.getRetainedSize(), 8 * nodeCount);
    }

    @Test
    public void linkedListIsOneNodeThatRetainsItsCells() throws Exception {
        writeAndOpen("plain");
        Instance queue = getOnlyInstance("queue");
        assertEquals(10_000, Dump.elements(queue).size());
        assertEquals(8 + 10_000 * 16, queue.getRetainedSize());
    }

    @Test
    public void keyOfARecordLabelsItsEdge() throws Exception {
        writeAndOpen("plain");
        assertEquals(64, Dump.field(getGlobals(), TOKEN).getRetainedSize());
    }

    @Test
    public void blankArraysOmitsTheKeyOfARecordAndKeepsItsEdge() throws Exception {
        writeAndOpen("blank");
        assertEquals(64, Dump.field(getGlobals(), "(key)").getRetainedSize());
        assertFalse(Files.readString(file.toPath(), StandardCharsets.ISO_8859_1).contains(TOKEN));
    }
}
