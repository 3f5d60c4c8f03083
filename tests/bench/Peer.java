import com.sun.management.HotSpotDiagnosticMXBean;
import java.io.InputStream;
import java.lang.invoke.MethodHandles;
import java.lang.management.ManagementFactory;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Collections;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Builds one of the heaps of heaps.c and times HotSpot's dumper on it.
 *
 * <p>Arguments: KIND COUNT RUNS RIVAL_SECONDS PATH [JCMD_OPTION]. Prints the best time in seconds and
 * the size. RIVAL_SECONDS is another JDK's best time, or 0. If this one is more than 15% slower after
 * a third of its runs, it skips the rest.
 */
public final class Peer {
    /** In the order of heap_kind. */
    enum Kind {
        SMALL, WIDE, ASCII, JAPANESE, SHORT_ARRAYS, REFERENCES, INTS, BYTES, MANY_CLASSES, MIXED,
        SLOTTED_ARRAYS, HUGE_ARRAY, SMALL_GRAPH, WIDE_GRAPH
    }

    /** All arrays but HUGE_ARRAY stay at 64 KiB, since G1 dumps filler around huge ones. */
    static final int HOLDER_SIZE = 16384;

    static class Small {
        Object next, other;
        long key;
        int weight;
    }

    /** Loaded many times over. */
    static final class Numbered extends Small {}

    static final class Wide {
        Object next, left, right, owner;
        long key, stamp;
        double score;
        int weight, flags = 5;
        float ratio = 0.5f;
        short depth = 3;
        char letter = 'x';
        byte colour = 1;
        boolean live = true;
    }

    static Object root;
    static long seed = 1;

    static int randomBelow(int bound) {
        seed = seed * 6364136223846793005L + 1442695040888963407L;
        return (int) (seed >>> 33) % bound;
    }

    static Small fill(Small s, Object previous, int i) {
        s.next = previous;
        s.other = s;
        s.key = i;
        s.weight = randomBelow(1000);
        return s;
    }

    static Wide wide(Object previous, int i) {
        Wide o = new Wide();
        o.next = o.right = previous;
        o.left = o;
        o.key = i;
        o.stamp = i * 1000L;
        o.weight = randomBelow(1000);
        o.score = o.weight / 2.0;
        return o;
    }

    static String text(char first) {
        char[] text = new char[30];
        for (int i = 0; i < text.length; i++) text[i] = (char) (first + randomBelow(26));
        return new String(text);
    }

    static int[] ints(int length) {
        int[] array = new int[length];
        Arrays.fill(array, 0x01010101);
        return array;
    }

    static byte[] bytes(int length) {
        byte[] array = new byte[length];
        Arrays.fill(array, (byte) 1);
        return array;
    }

    static Object newObject(Kind kind, Object previous, int i) {
        switch (kind) {
            case WIDE, WIDE_GRAPH: return wide(previous, i);
            case ASCII: return text('a');
            case JAPANESE: return text('\u3042');
            case SHORT_ARRAYS, SLOTTED_ARRAYS: return ints(randomBelow(16));
            case INTS: return ints(HOLDER_SIZE);
            case BYTES: return bytes(4 * HOLDER_SIZE);
            case HUGE_ARRAY: return bytes(128 << 20);
            case REFERENCES:
                Object[] references = new Object[HOLDER_SIZE];
                Arrays.fill(references, references);
                return references;
            case MIXED:
                Kind[] mix = {Kind.SMALL, Kind.WIDE, Kind.ASCII, Kind.SHORT_ARRAYS};
                return newObject(mix[randomBelow(mix.length)], null, i);
            default: return fill(new Small(), previous, i);
        }
    }

    /** Unsafe makes the instances, since a constructor's handles would add to the heap. */
    static Object manyClasses(int count) throws Exception {
        byte[] code;
        try (InputStream in = Peer.class.getResourceAsStream("Peer$Numbered.class")) {
            code = in.readAllBytes();
        }
        Class<?>[] classes = new Class<?>[100_000];
        for (int i = 0; i < classes.length; i++)
            classes[i] = MethodHandles.lookup().defineHiddenClass(code, true).lookupClass();
        Field field = Class.forName("sun.misc.Unsafe").getDeclaredField("theUnsafe");
        field.setAccessible(true);
        Object unsafe = field.get(null);
        Method allocate = unsafe.getClass().getMethod("allocateInstance", Class.class);
        Object last = null;
        for (int i = 0; i < count; i++)
            last = fill((Small) allocate.invoke(unsafe, classes[randomBelow(classes.length)]), last, i);
        return new Object[] {classes, last};
    }

    /** Links the objects as link_at_random in heaps.c does, and returns the root. */
    static Object graph(Kind kind, int count) {
        Object[] order = new Object[count];
        for (int i = 0; i < count; i++) order[i] = newObject(kind, null, i);
        for (int left = count; left > 1; left--)
            Collections.swap(Arrays.asList(order), left - 1, randomBelow(left));
        Object last = null;
        for (Object object : order) {
            if (object instanceof Wide o) {
                o.next = last;
                o.left = order[randomBelow(count)];
                o.right = order[randomBelow(count)];
                o.owner = order[randomBelow(count)];
            } else if (object instanceof Small s) {
                s.next = last;
                s.other = order[randomBelow(count)];
            }
            last = object;
        }
        return last;
    }

    static Object build(Kind kind, int count) throws Exception {
        if (kind == Kind.MANY_CLASSES) return manyClasses(count);
        if (kind == Kind.SMALL_GRAPH || kind == Kind.WIDE_GRAPH) return graph(kind, count);
        if (kind == Kind.SMALL || kind == Kind.WIDE) {
            Object last = null;
            for (int i = 0; i < count; i++) last = newObject(kind, last, i);
            return last;
        }
        Object[][] holders = new Object[(count + HOLDER_SIZE - 1) / HOLDER_SIZE][];
        for (int i = 0; i < count; i++) {
            if (i % HOLDER_SIZE == 0)
                holders[i / HOLDER_SIZE] = new Object[Math.min(HOLDER_SIZE, count - i)];
            holders[i / HOLDER_SIZE][i % HOLDER_SIZE] = newObject(kind, null, i);
        }
        return holders;
    }

    static double dumpByBean(Path path) throws Exception {
        HotSpotDiagnosticMXBean bean =
                ManagementFactory.getPlatformMXBean(HotSpotDiagnosticMXBean.class);
        long start = System.nanoTime();
        bean.dumpHeap(path.toString(), false);
        return (System.nanoTime() - start) / 1e9;
    }

    /** The VM's own figure, without jcmd's start-up; or 0 if this JDK lacks the option. */
    static double dumpByJcmd(Path path, String option) throws Exception {
        Process jcmd =
                new ProcessBuilder(
                                Path.of(System.getProperty("java.home"), "bin", "jcmd").toString(),
                                Long.toString(ProcessHandle.current().pid()),
                                "GC.heap_dump", "-all", option, path.toString())
                        .redirectErrorStream(true)
                        .start();
        String report = new String(jcmd.getInputStream().readAllBytes());
        jcmd.waitFor();
        Matcher seconds = Pattern.compile("bytes in ([0-9.]+) secs").matcher(report);
        return seconds.find() && Files.exists(path) ? Double.parseDouble(seconds.group(1)) : 0;
    }

    public static void main(String[] args) throws Exception {
        root = build(Kind.values()[Integer.parseInt(args[0])], Integer.parseInt(args[1]));
        Path path = Path.of(args[4]).toAbsolutePath();
        if (args.length > 5 && args[5].startsWith("-parallel") && Runtime.version().feature() < 21)
            return; // It would take the option for the file's name.
        double best = Double.MAX_VALUE;
        long size = 0;
        System.gc();
        int runs = Integer.parseInt(args[2]);
        double rivalSeconds = Double.parseDouble(args[3]);
        for (int run = 0; run < runs; run++) {
            if (3 * run >= runs && rivalSeconds > 0 && best > 1.15 * rivalSeconds) break;
            double seconds = args.length > 5 ? dumpByJcmd(path, args[5]) : dumpByBean(path);
            if (seconds == 0) return;
            if (seconds < best) {
                best = seconds;
                size = Files.size(path);
            }
            Files.delete(path);
        }
        System.out.println(best + " " + size);
    }
}
