import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNotNull;

import java.io.File;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.graalvm.visualvm.lib.jfluid.heap.*;
import org.graalvm.visualvm.lib.profiler.heapwalk.details.basic.StringDetailsProvider;

/** A dump as VisualVM's heap library reads it. A look-up that finds nothing fails the test. */
final class Dump {
    final Heap heap;

    Dump(File file) throws IOException {
        heap = HeapFactory.createHeap(file);
    }

    /** The path of something that make has built. */
    static String built(String name) {
        return new File(System.getProperty("build"), name).getPath();
    }

    /** Runs a program that must succeed, and returns what it printed. */
    static String run(Object... command) throws IOException, InterruptedException {
        List<String> words = Arrays.stream(command).map(String::valueOf).toList();
        Process process = new ProcessBuilder(words).redirectErrorStream(true).start();
        String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
        assertEquals(words + " printed " + output, 0, process.waitFor());
        return output;
    }

    JavaClass classNamed(String name) {
        JavaClass found = heap.getJavaClassByName(name);
        assertNotNull("class " + name, found);
        return found;
    }

    Instance global(String className, String name) {
        Object found = classNamed(className).getValueOfStaticField(name);
        assertNotNull(className + "." + name, found);
        return (Instance) found;
    }

    /** Returns the object that has a node's keys as its fields: the node, or its "(fields)". */
    static Instance getFieldHolder(Instance node) {
        return node.getValueOfField("(fields)") instanceof Instance fields ? fields : node;
    }

    /** Returns the target of an instance's field or a node's key. */
    static Instance field(Instance object, String name) {
        Object found = getFieldHolder(object).getValueOfField(name);
        assertNotNull(object.getJavaClass().getName() + "." + name, found);
        return (Instance) found;
    }

    static boolean isElement(FieldValue field) {
        return field.getField().getName().matches("\\[\\d]");
    }

    /** Returns the elements of an array or a node. For a node in parts, these are the parts. */
    static List<Instance> elements(Instance object) {
        if (object instanceof ObjectArrayInstance array)
            return array.getValues();
        if (object.getValueOfField("(elements)") instanceof Instance elements)
            return elements(elements);
        return getFieldHolder(object).getFieldValues().stream().filter(Dump::isElement)
            .map(field -> ((ObjectFieldValue) field).getInstance()).toList();
    }

    /** A string as VisualVM's window shows it. For a text with unused bytes, that is its "(text)". */
    static String text(Instance string) {
        if (string.getJavaClass().getName().equals("java.lang.String (sized)"))
            return text(field(string, "(text)"));
        assertEquals("java.lang.String", string.getJavaClass().getName());
        return new StringDetailsProvider().getDetailsString("java.lang.String", string);
    }

    Map<String, ThreadObjectGCRoot> threads() {
        Map<String, ThreadObjectGCRoot> threads = new TreeMap<>();
        for (GCRoot root : heap.getGCRoots())
            if (root instanceof ThreadObjectGCRoot thread)
                threads.put(text(field(root.getInstance(), "name")), thread);
        return threads;
    }

    static List<String> stack(ThreadObjectGCRoot thread) {
        return Arrays.stream(thread.getStackTrace()).map(String::valueOf).toList();
    }

    /** The objects that one frame of a thread holds. */
    List<Instance> locals(ThreadObjectGCRoot thread, int frame) {
        List<Instance> locals = new ArrayList<>();
        for (GCRoot root : heap.getGCRoots())
            if (root instanceof JavaFrameGCRoot local && local.getFrameNumber() == frame
                && local.getThreadGCRoot().equals(thread))
                locals.add(root.getInstance());
        return locals;
    }

    Instance biggest() {
        return heap.getBiggestObjectsByRetainedSize(1).get(0);
    }

    /** Expects the holder to retain the most, and within a fraction of `size`. */
    void assertLeak(String what, long holder, long size, double tolerance) {
        Instance first = biggest();
        assertEquals("the first is a " + first.getJavaClass().getName(), holder,
                     first.getInstanceId());
        long shown = first.getRetainedSize();
        System.out.printf("%s: %,d bytes shown as %,d (%+.1f%%)%n", what, size, shown,
                          100.0 * (shown - size) / size);
        assertEquals(size, shown, size * tolerance);
    }
}
