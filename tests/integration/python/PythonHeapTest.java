import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertTrue;

import java.util.List;
import java.util.stream.Stream;
import org.graalvm.visualvm.lib.jfluid.heap.*;
import org.junit.BeforeClass;
import org.junit.ClassRule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;

/** VisualVM shows the objects, names and threads of known_heap.py. */
public class PythonHeapTest {
    @ClassRule public static final TemporaryFolder directory = new TemporaryFolder();
    static PythonDump python;
    static Dump dump;
    static String[] printed;

    @BeforeClass
    public static void writeAndOpen() throws Exception {
        python = new PythonDump(directory.getRoot(), "known_heap.py");
        dump = python.dump;
        printed = python.printed.split(" ");
    }

    static Instance global(String name) {
        return python.getGlobal(name);
    }

    /** Follows named edges from a global. */
    static Instance at(String global, String... names) {
        Instance node = global(global);
        for (String name : names)
            node = Dump.field(node, name);
        return node;
    }

    static List<String> textsIn(Instance container) {
        return Dump.elements(container).stream().map(Dump::text).toList();
    }

    static List<String> classesOf(String... globals) {
        return Stream.of(globals).map(name -> global(name).getJavaClass().getName()).toList();
    }

    @Test
    public void idsArePythons() {
        assertEquals(Long.parseLong(printed[0]), global("user").getInstanceId());
    }

    @Test
    public void objectsAreNamedAfterTheirTypes() {
        assertEquals(List.of("__main__.User", "dict", "class __main__.User", "module sys"),
                     classesOf("user", "mapping", "User", "sys"));
    }

    @Test
    public void instancesReferToTheirClassAndItsAttributes() {
        assertEquals(global("User"), at("user", "__class__"));
        assertEquals(List.of("class attribute"), textsIn(at("User", "registry")));
    }

    @Test
    public void attributesHaveTheirNames() {
        assertEquals("Ada", Dump.text(at("user", "name")));
        assertEquals("Grace", Dump.text(at("other_user", "name")));
        assertEquals(41L, PythonDump.getValue(at("user", "age"), "value"));
        assertEquals(1.75, PythonDump.getValue(at("user", "height"), "value"));
        assertEquals("added later", Dump.text(at("other_user", "名前")));
        assertNull(PythonDump.getValue(global("user"), "名前"));
    }

    @Test
    public void attributesInADictHaveTheirNames() {
        assertEquals("Edsger", Dump.text(at("user_with_dict", "name")));
        List<Instance> entries = Dump.elements(at("user_with_dict", "__dict__"));
        assertEquals("under a number", Dump.text(entries.get(entries.size() - 1)));
    }

    @Test
    public void noClassOfALargeProgramLosesItsNames() {
        List<Instance> classes = Dump.elements(global("large_program"));
        assertEquals(15_000, classes.size());
        for (int i = 0; i < classes.size(); i++) {
            assertEquals("class __main__.Class" + i, classes.get(i).getJavaClass().getName());
            assertEquals("found", Dump.text(Dump.field(classes.get(i), "attribute39")));
        }
    }

    @Test
    public void slotsHaveTheirNames() {
        assertEquals(global("user"), at("slotted", "first"));
        assertNull(PythonDump.getValue(global("slotted"), "unset"));
    }

    @Test
    public void noClassIsTakenForAnotherOfItsName() {
        assertEquals(List.of("java.lang.String (node)", "__main__.numpy.ndarray"),
                     classesOf("impostor", "namesake"));
        assertEquals("no real text", Dump.text(at("impostor", "value")));
        assertEquals("no real array", Dump.text(at("namesake", "value")));
    }

    @Test
    public void stringsShowTheirText() {
        assertEquals(
            List.of("", "ASCII", "café", "日本語", "a😀b", "lone \uFFFD", "nul \0 inside",
                    "café " + "x".repeat(50)),
            textsIn(global("texts")));
    }

    @Test
    public void nameWithALoneSurrogateIsEscaped() {
        assertEquals("odd name", Dump.text(global("odd \\udc80")));
    }

    @Test
    public void intsShowTheirValuesUpTo64Bits() {
        List<Instance> numbers = Dump.elements(global("numbers"));
        assertEquals(List.of(-5L, 1L << 40, Long.MAX_VALUE, -Long.MAX_VALUE, 1L),
                     numbers.stream().map(number -> PythonDump.getValue(number, "value")).toList());
    }

    @Test
    public void dictsAndBytesShowTheirContents() {
        assertEquals(List.of("key", "value"), textsIn(global("mapping")));
        assertEquals(List.of("key", "value"), textsIn(global("frozen_mapping")));
        assertEquals(List.of("1", "2", "-1"),
                     ((PrimitiveArrayInstance) at("data", "value")).getValues());
    }

    @Test
    public void threadsHaveTheirStacksAndLocals() {
        assertEquals(List.of("MainThread", "作業"), List.copyOf(dump.threads().keySet()));
        String main = Dump.stack(dump.threads().get("MainThread")).toString();
        assertTrue(main, main.matches("\\[__main__.<module>\\(.*heap.py:" + printed[1] + "\\)]"));
        ThreadObjectGCRoot worker = dump.threads().get("作業");
        List<String> stack = Dump.stack(worker);
        assertTrue(stack.toString(), stack.get(0).startsWith("__main__.wait_for_dump("));
        assertTrue(stack.toString(), stack.get(1).startsWith("threading.Thread.run("));
        assertEquals(List.of("held by 作業"), dump.locals(worker, 0).stream()
            .map(frame -> Dump.text(Dump.field(frame, "local"))).toList());
    }

    @Test
    public void longChainIsWhole() {
        assertEquals(300_000, python.getInstances("__main__.Link").size());
    }

    @Test
    public void garbageIsLeftOut() {
        assertEquals(List.of("class __main__.Garbage"), classesOf("Garbage"));
        assertNull(dump.heap.getJavaClassByName("__main__.Garbage"));
        assertNull(dump.heap.getJavaClassByName("__main__.Orphan"));
    }

    @Test
    public void summaryIsInTheDump() {
        Instance summary = python.getInstances("hprof_dump.ThisDump").get(0);
        assertEquals(printed[2], Dump.text(Dump.field(summary, "python_version")));
        long fileSize = Long.parseLong(printed[3]);
        assertEquals(fileSize, (Long) PythonDump.getValue(summary, "file_size"), 100);
        assertEquals(Long.valueOf(printed[4]), PythonDump.getValue(summary, "accounted_size"));
        assertEquals(Long.valueOf(printed[5]), PythonDump.getValue(summary, "resident_size"));
    }

    @Test
    public void accountedSizeIsTheTotalThatTheReaderShows() {
        long accountedSize = Long.parseLong(printed[4]);
        assertEquals(accountedSize, dump.heap.getSummary().getTotalLiveBytes(), accountedSize * 0.02);
    }

    @Test
    public void noReferenceDangles() {
        dump.heap.getAllInstancesIterator().forEachRemaining(object -> {
            for (FieldValue value : object.getFieldValues())
                if (value instanceof ObjectFieldValue reference && reference.getInstance() == null)
                    assertEquals(value.getField().getName(), "0", value.getValue());
        });
    }
}
