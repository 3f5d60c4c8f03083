import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertNotNull;
import static org.junit.Assert.assertTrue;

import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.graalvm.visualvm.lib.jfluid.heap.*;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;
import org.junit.runner.RunWith;
import org.junit.runners.Parameterized;

/** VisualVM shows the sizes, elements, threads and text of the heaps that scenarios.c writes. */
@RunWith(Parameterized.class)
public class ScenarioTest {
    static final int OBJECT_COUNT = 3000;

    @Rule public final TemporaryFolder directory = new TemporaryFolder();
    @Parameterized.Parameter public String layout;

    final Map<Long, Long> expectedSizes = new TreeMap<>();
    File file;
    Dump dump;

    @Parameterized.Parameters(name = "{0}")
    public static List<String> getLayouts() {
        return List.of("standard8", "standard4", "android", "stream");
    }

    void writeScenario(String scenario) throws Exception {
        file = directory.newFile("heap.hprof");
        String program = Dump.built("tests/integration/readers/scenarios");
        Dump.run(program, layout, scenario, file).lines().map(line -> line.split(" ")).forEach(
            words -> expectedSizes.put(Long.valueOf(words[0]), Long.valueOf(words[1])));
    }

    void openScenario(String scenario) throws Exception {
        writeScenario(scenario);
        dump = new Dump(file);
    }

    int getIdSize() {
        return layout.equals("standard4") || layout.equals("android") ? 4 : 8;
    }

    /** Returns the object whose id is get_id(index) in scenarios.c. */
    Instance getObject(int index) {
        Instance object = dump.heap.getInstanceByID(0x10000L * (index + 1));
        assertNotNull("the object at index " + index, object);
        return object;
    }

    static void assertRetains(long expectedSize, Instance object, long tolerance) {
        long retainedSize = object.getRetainedSize();
        assertTrue("object %#x retains %d, expected %d".formatted(object.getInstanceId(),
                                                                  retainedSize, expectedSize),
                   Math.abs(retainedSize - expectedSize) <= tolerance);
    }

    void assertExpectedSizes() {
        assertFalse("the scenario printed no size", expectedSizes.isEmpty());
        expectedSizes.forEach((id, size) -> assertRetains(size, dump.heap.getInstanceByID(id), 8));
    }

    @Test
    public void nodesRetainTheirSizesWhateverTheirKeysAndElements() throws Exception {
        openScenario("random nodes");
        assertExpectedSizes();
    }

    @Test
    public void sixteenRowsOfTheClassNameHoldMostOfTheBytes() throws Exception {
        openScenario("random nodes");
        long totalSize = expectedSizes.values().stream().mapToLong(Long::longValue).sum();
        long sizeInRows = dump.heap.getAllClasses().stream()
                              .filter(row -> row.getName().startsWith("Row"))
                              .map(JavaClass::getAllInstancesSize)
                              .sorted(Comparator.reverseOrder())
                              .limit(16)
                              .reduce(0L, Long::sum);
        assertTrue(sizeInRows + " of " + totalSize + " bytes", sizeInRows >= 0.8 * totalSize);
    }

    @Test
    public void nodeBlockAndTextOf100GigabytesTakeAFewKilobytes() throws Exception {
        openScenario("huge objects");
        assertTrue("the file has " + file.length() + " bytes", file.length() < 32 * 1024);
        assertEquals(300e9, dump.heap.getSummary().getTotalLiveBytes(), 8 + 8 + 64);
        assertEquals("builder", Dump.text(getObject(2)));
    }

    /** VisualVM stores retained sizes in 32 bits unless the file has 2 GiB. */
    @Test
    public void objectsRetain100GigabytesAfterTheDocumentedCommandExtendsTheFile() throws Exception {
        writeScenario("huge objects");
        String page = Files.readString(Path.of("docs/readers.md"));
        Matcher command = Pattern.compile("(?s)```sh\n(printf .*?)```").matcher(page);
        assertTrue("docs/readers.md has no command that starts with printf", command.find());
        Dump.run("sh", "-ec", "cd \"$0\"\n" + command.group(1), file.getParent());
        dump = new Dump(file);
        assertExpectedSizes();
        assertRetains(100_000_000_000L, getObject(2), 64);
    }

    /** Shark does not follow the fields of a class whose size is 0. */
    @Test
    public void noClassOfANodeOrOfItsPartsHasTheSizeZero() throws Exception {
        openScenario("random nodes");
        for (JavaClass row : dump.heap.getAllClasses())
            if (!row.isArray() && row.getInstancesCount() > 0)
                assertTrue(row.getName(), row.getInstanceSize() > 0);
    }

    @Test
    public void listsShowOnlyTheirOwnElements() throws Exception {
        openScenario("lists");
        assertExpectedSizes();
        for (int length = 0; length <= 40; length++)
            assertEquals(Collections.nCopies(length, getObject(0)),
                         Dump.elements(getObject(length)));
    }

    @Test
    public void commonShapeIsOneObjectAlthoughRareShapesCameFirst() throws Exception {
        openScenario("common shape");
        assertExpectedSizes();
        for (int index = 100; index < OBJECT_COUNT; index++) {
            assertEquals(120, getObject(index).getSize());
            assertEquals(List.of("key0", "key1"),
                         getObject(index).getJavaClass().getFields().stream()
                             .map(Field::getName).toList());
        }
    }

    @Test
    public void shortStringsTotalWithinATenthOfTheirSizes() throws Exception {
        openScenario("short strings");
        long expectedSize = expectedSizes.values().stream().mapToLong(Long::longValue).sum();
        long shownSize = expectedSizes.keySet().stream().map(dump.heap::getInstanceByID)
                             .mapToLong(Instance::getRetainedSize).sum();
        long characterCount = OBJECT_COUNT / 40 * (40 * 41 / 2);
        // The Android format takes a second byte for each character, which no size can offset.
        long allowance = layout.equals("android") ? characterCount : 0;
        assertEquals(expectedSize, shownSize, 0.1 * expectedSize + allowance);
    }

    @Test
    public void threadWhoseObjectIsANodeHasItsNameStackAndLocals() throws Exception {
        openScenario("fiber thread");
        ThreadObjectGCRoot thread = dump.threads().get("café");
        assertEquals("java.lang.Thread", thread.getInstance().getJavaClass().getName());
        assertEquals(false, thread.getInstance().getValueOfField("daemon"));
        assertEquals(getObject(1), Dump.field(thread.getInstance(), "target"));
        assertEquals(List.of("server.handle(server.rb:12)"), Dump.stack(thread));
        assertEquals(List.of(getObject(0)), dump.locals(thread, 0));
        assertExpectedSizes();
    }

    /** Shark and ahat ignore a String's coder, so they show such text only from a char[]. */
    @Test
    public void textThatIsNotAsciiIsACharArrayWithOrWithoutASize() throws Exception {
        openScenario("accented text");
        for (Instance string : List.of(getObject(0), getObject(1))) {
            assertEquals("café", Dump.text(string));
            assertEquals("char[]", Dump.field(string, "value").getJavaClass().getName());
        }
    }

    @Test
    public void adjacentCompressedArraysDoNotChangeANodesSize() throws Exception {
        openScenario("compressed arrays");
        assertExpectedSizes();
    }

    @Test
    public void declaredSizeOfJavaLangObjectDoesNotChangeANodesSize() throws Exception {
        openScenario("object header");
        assertExpectedSizes();
    }

    @Test
    public void staticOfAClassWithALoaderAndNoInstanceRetainsItsValue() throws Exception {
        openScenario("class loader");
        assertEquals(getObject(0), dump.global("Plugin", "cache"));
        assertExpectedSizes();
    }

    /** MAT rounds the fields of each class in a hierarchy up to the id size. */
    @Test
    public void defaultSizeOfASubclassIsTheSizeThatMatComputes() throws Exception {
        openScenario("subclass");
        assertEquals(4 * getIdSize(), getObject(0).getSize());
    }
}
