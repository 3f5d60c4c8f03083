import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertNotNull;
import static org.junit.Assert.assertTrue;
import static org.junit.Assume.assumeTrue;

import java.io.File;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import org.graalvm.visualvm.lib.jfluid.heap.*;
import org.junit.ClassRule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;
import org.junit.runner.RunWith;
import org.junit.runners.Parameterized;

/** VisualVM shows the facts that sample.c prints about its heap, however that was written. */
@RunWith(Parameterized.class)
public class SampleTest {
    enum Layout { STANDARD_8, STANDARD_4, ANDROID, CONVERTED }

    /** One line of what facts.c prints. */
    record Fact(String topic, long id, List<String> words) {
        static Fact parse(String line) {
            List<String> words = Arrays.stream(line.replace("+", "%2B").split("\t", -1))
                                     .map(word -> URLDecoder.decode(word, StandardCharsets.UTF_8))
                                     .toList();
            return new Fact(words.get(0), Long.parseLong(words.get(1)),
                            words.subList(2, words.size()));
        }

        long number(int index) {
            return Long.parseLong(words.get(index));
        }

        Instance object() {
            Instance found = dump.heap.getInstanceByID(id);
            assertNotNull(toString(), found);
            return found;
        }
    }

    static final int ELEMENTS_SHOWN = 12, WEAK_REFERENCE = 0x3000;
    static final Set<String> ADDED_FIELDS =
        Set.of("<classLoader>", "(fields)", "(elements)", "(size)");

    @ClassRule public static final TemporaryFolder directory = new TemporaryFolder();
    static File file;
    static Dump dump;
    static List<Fact> facts;

    @Parameterized.Parameter(0) public Layout layout;
    @Parameterized.Parameter(1) public String method;

    @Parameterized.Parameters(name = "{0}, {1}")
    public static List<Object[]> samples() {
        List<Object[]> samples = new ArrayList<>();
        for (Layout layout : Layout.values())
            for (String method : List.of("streamed", "workers", "jvm", "dynamic", "moved"))
                samples.add(new Object[] {layout, method});
        return samples;
    }

    @Parameterized.BeforeParam
    public static void writeAndOpen(Layout layout, String method) throws Exception {
        file = new File(directory.newFolder(), "written.hprof");
        String name = switch (layout) {
            case STANDARD_8 -> "standard8";
            case STANDARD_4 -> "standard4";
            default -> "android";
        };
        facts = Dump.run(Dump.built("tests/integration/readers/sample"), name, method, file)
                    .lines().filter(line -> !line.isEmpty()).map(Fact::parse).toList();
        if (layout == Layout.CONVERTED) {
            File written = file;
            file = new File(written.getParent(), "converted.hprof");
            Dump.run(System.getProperty("hprof-conv"), written, file);
        }
        dump = new Dump(file);
    }

    static List<Fact> facts(String topic) {
        List<Fact> found = facts.stream().filter(fact -> fact.topic().equals(topic)).toList();
        assertFalse("the sample has no " + topic, found.isEmpty());
        return found;
    }

    static void assertShown(String topic, Function<Fact, List<?>> view) {
        for (Fact fact : facts(topic))
            assertEquals(topic + " " + fact.id(), fact.words(),
                         view.apply(fact).stream().map(String::valueOf).toList());
    }

    /** Turns VisualVM's text for a value back into the type's code and the bits. */
    static String value(String type, String text) {
        if (text.equals("NaN"))
            return text;
        return switch (type) {
            case "boolean" -> "4:" + (text.equals("true") ? 1 : 0);
            case "char" -> "5:" + (int) text.charAt(0);
            case "float" ->
                "6:" + Integer.toUnsignedString(Float.floatToIntBits(Float.parseFloat(text)));
            case "double" ->
                "7:" + Long.toUnsignedString(Double.doubleToLongBits(Double.parseDouble(text)));
            case "byte" -> "8:" + Byte.toUnsignedInt(Byte.parseByte(text));
            case "short" -> "9:" + Short.toUnsignedInt(Short.parseShort(text));
            case "int" -> "10:" + Integer.toUnsignedString(Integer.parseInt(text));
            case "long" -> "11:" + Long.toUnsignedString(Long.parseLong(text));
            default -> "2:" + text;
        };
    }

    /** Names and values in turn, without the fields that VisualVM or the writer adds. */
    static List<Object> namedValues(List<?> first, List<FieldValue> fields) {
        List<Object> words = new ArrayList<>(first);
        for (FieldValue field : fields) {
            String name = field.getField().getName(), type = field.getField().getType().getName();
            if (!ADDED_FIELDS.contains(name) && !Dump.isElement(field))
                words.addAll(List.of(name, value(type, field.getValue())));
        }
        return words;
    }

    @Test
    public void headerHasTheVersionAndTime() throws Exception {
        assertEquals(layout == Layout.ANDROID ? "JAVA PROFILE 1.0.3" : "JAVA PROFILE 1.0.2",
                     new String(Files.readAllBytes(file.toPath()), 0, 18, StandardCharsets.UTF_8));
        assertEquals(1700000000123L, dump.heap.getSummary().getTime());
    }

    @Test
    public void classesKeepTheirNamesAndHierarchy() {
        assertShown("class", fact -> {
            List<Object> chain = new ArrayList<>();
            JavaClass c = dump.heap.getJavaClassByID(fact.id());
            for (; c.getSuperClass() != null; c = c.getSuperClass())
                chain.addAll(List.of(c.getName(), c.getFields().size()));
            assertEquals("java.lang.Object", c.getName());
            return chain;
        });
    }

    @Test
    public void noBuiltInClassIsThereTwice() {
        List<String> names = dump.heap.getAllClasses().stream().map(JavaClass::getName)
                                 .filter(name -> name.matches("java\\.[\\w.]*|\\w*\\[]"))
                                 .toList();
        assertEquals(names.stream().distinct().toList(), names);
    }

    @Test
    public void staticsShowTheirValues() {
        assertShown("statics", fact -> namedValues(
            List.of(), dump.heap.getJavaClassByID(fact.id()).getStaticFieldValues()));
    }

    @Test
    public void ownAndInheritedValuesShowUnderTheirNames() {
        assertShown("instance", fact -> namedValues(List.of(fact.object().getJavaClass().getName()),
                                                    fact.object().getFieldValues()));
    }

    @Test
    public void arraysOfEveryTypeShowTheirElements() {
        assertShown("array", fact -> {
            String name = fact.object().getJavaClass().getName();
            List<?> elements = fact.object() instanceof PrimitiveArrayInstance array
                                   ? array.getValues()
                                   : Dump.elements(fact.object());
            List<Object> words = new ArrayList<>(List.of(name, elements.size()));
            for (Object element : elements.subList(0, Math.min(elements.size(), ELEMENTS_SHOWN)))
                words.add(element instanceof String text
                              ? value(name.replace("[]", ""), text)
                              : "2:" + (element instanceof Instance o ? o.getInstanceId() : 0));
            return words;
        });
    }

    /** VisualVM's window truncates a text after 160 characters too. The model's texts have no dots. */
    static void assertWholeOrTruncated(Fact fact, String shown, int minLength) {
        String whole = fact.words().get(0), kept = shown.replaceAll("[.…]+\\z", "");
        if (!shown.equals(whole))
            assertTrue(fact + " shows as " + shown,
                       !kept.equals(shown) && whole.startsWith(kept) && kept.length() >= minLength);
    }

    @Test
    public void stringsShowTheirText() {
        for (Fact fact : facts("text"))
            assertWholeOrTruncated(fact, Dump.text(fact.object()), 160);
    }

    @Test
    public void stringsWithASizeShowTheirTextOrItsStartAndNoPadding() {
        for (Fact fact : facts("sized text"))
            assertWholeOrTruncated(fact, Dump.text(fact.object()), 64);
    }

    @Test
    public void nodesShowTheirClassNamesAndKeys() {
        assumeTrue(method.equals("dynamic"));
        assertShown("node", fact -> {
            String name = fact.object().getJavaClass().getName();
            return namedValues(List.of(name.replace("int (node)[]", "int").replace("[]", "")),
                               Dump.getFieldHolder(fact.object()).getFieldValues());
        });
    }

    @Test
    public void pathsToRootsShowTheKeysOfNodes() {
        assumeTrue(method.equals("dynamic"));
        for (Fact fact : facts("path")) {
            Instance holder = Dump.getFieldHolder(dump.heap.getInstanceByID(fact.number(1)));
            assertEquals(holder, fact.object().getNearestGCRootPointer());
            FieldValue edge = (FieldValue) fact.object().getReferences().stream()
                .filter(reference -> reference.getDefiningInstance().equals(holder))
                .findFirst().orElseThrow();
            assertEquals(fact.words().get(0), edge.getField().getName());
        }
    }

    @Test
    public void threadsHaveTheirNamesAndStacks() {
        assertEquals(facts("thread").size(), dump.threads().size());
        assertShown("thread", fact -> {
            List<Object> words = new ArrayList<>(fact.words().subList(0, 1));
            for (StackTraceElement frame : dump.threads().get(words.get(0)).getStackTrace())
                words.addAll(List.of(frame.getClassName(), frame.getMethodName(),
                                     frame.getFileName(), Math.max(frame.getLineNumber(), 0)));
            return words;
        });
    }

    String rootKind(int tag) {
        if (tag > 7 && layout == Layout.CONVERTED)
            return GCRoot.UNKNOWN;
        return switch (tag) {
            case 1 -> GCRoot.JNI_GLOBAL;
            case 2 -> GCRoot.JNI_LOCAL;
            case 3 -> GCRoot.JAVA_FRAME;
            case 4 -> GCRoot.NATIVE_STACK;
            case 5 -> GCRoot.STICKY_CLASS;
            case 6 -> GCRoot.THREAD_BLOCK;
            case 7 -> GCRoot.MONITOR_USED;
            case 0x89 -> GCRoot.INTERNED_STRING;
            case 0x8A -> GCRoot.FINALIZING;
            case 0x8B -> GCRoot.DEBUGGER;
            case 0x8D -> GCRoot.VM_INTERNAL;
            default -> GCRoot.UNKNOWN;
        };
    }

    static void assertLocal(Fact fact, ThreadObjectGCRoot thread, int frame) {
        assertEquals(dump.threads().get(fact.words().get(1)), thread);
        assertEquals(fact.number(2), frame);
    }

    @Test
    public void rootsHaveTheirKindsAndLocalsTheirFrames() {
        Map<Instance, GCRoot> roots = new HashMap<>();
        for (GCRoot root : dump.heap.getGCRoots())
            roots.put(root.getInstance(), root);
        for (Fact fact : facts("root")) {
            GCRoot root = roots.get(fact.object());
            assertEquals(rootKind((int) fact.number(0)), root.getKind());
            if (root instanceof JavaFrameGCRoot local)
                assertLocal(fact, local.getThreadGCRoot(), local.getFrameNumber());
            if (root instanceof JniLocalGCRoot local)
                assertLocal(fact, local.getThreadGCRoot(), local.getFrameNumber());
        }
    }

    /** The model has shared objects, cycles, repeated roots and arrays whose ids lie close. */
    @Test
    public void everyLiveObjectRetainsWhatItDoesInTheModel() {
        for (Fact fact : facts("retained")) {
            long shown = fact.object().getRetainedSize();
            assertTrue(fact + " shows as " + shown,
                       shown >= fact.number(0) && shown <= fact.number(1));
        }
    }

    @Test
    public void strictReaderWorksOutTheSameRetainedSizes() {
        assertShown("oracle", fact -> List.of(fact.object().getRetainedSize()));
    }

    @Test
    public void weakReferenceRetainsOnlyItself() {
        Instance weak = dump.heap.getInstanceByID(WEAK_REFERENCE);
        assertTrue(Dump.field(weak, "referent").getSize() > 1000);
        assertEquals(weak.getSize(), weak.getRetainedSize());
    }

    @Test
    public void conversionWithoutTheSystemHeapsKeepsExactlyTheOtherObjects() throws Exception {
        assumeTrue(layout == Layout.ANDROID);
        File converted = new File(file.getParent(), "app-only.hprof");
        Dump.run(System.getProperty("hprof-conv"), "-z", file, converted);
        Heap appOnly = new Dump(converted).heap;
        for (Fact fact : facts("heap"))
            assertEquals(fact.toString(), fact.number(0) != 'Z' && fact.number(0) != 'I',
                         appOnly.getInstanceByID(fact.id()) != null);
    }
}
