import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertNotNull;

import java.util.Map;
import java.util.stream.Collectors;
import org.graalvm.visualvm.lib.jfluid.heap.*;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.ErrorCollector;
import org.junit.rules.TemporaryFolder;

/** VisualVM sizes each leak of plant_leak.py within 5% of its allocators, or 10% for short text. */
public class PythonLeakTest {
    @Rule public final TemporaryFolder directory = new TemporaryFolder();
    @Rule public final ErrorCollector errors = new ErrorCollector();

    @Test
    public void eachLeakHasItsSize() throws Exception {
        PythonDump python = new PythonDump(directory.getRoot(), "plant_leak.py");
        assertFalse(python.printed.isEmpty());
        for (String line : python.printed.lines().toList())
            errors.checkSucceeds(() -> assertSize(python.dump, line));
    }

    static Instance assertSize(Dump dump, String line) {
        String[] words = line.split(" ", 3);
        String name = words[2];
        Instance holder = dump.heap.getInstanceByID(Long.parseLong(words[0]));
        assertNotNull(name, holder);
        long expected = Long.parseLong(words[1]), shown = holder.getRetainedSize();
        System.out.printf("%s: %,d bytes shown as %,d (%+.1f%%)%n", name, expected, shown,
                          100.0 * (shown - expected) / expected);
        assertEquals(name, expected, shown, expected * (name.startsWith("short ") ? 0.1 : 0.05));
        return holder;
    }

    @Test
    public void leakOfShortTextThatIsNotAsciiHasItsSize() throws Exception {
        PythonDump python =
            new PythonDump(directory.getRoot(), "plant_leak.py", "short Latin-1 strings");
        assertSize(python.dump, python.printed);
    }

    @Test
    public void leakComesFirstAndItsPathHasTheGlobalsName() throws Exception {
        PythonDump python = new PythonDump(directory.getRoot(), "plant_leak.py", "instances");
        Instance holder = assertSize(python.dump, python.printed);
        assertEquals(holder, python.dump.biggest());
        assertEquals(holder, python.getGlobal("instances"));
        assertEquals("module __main__", PythonDump.getReferrer(holder).getJavaClass().getName());
    }

    @Test
    public void histogramChargesEachTypeItsBytes() throws Exception {
        PythonDump python = new PythonDump(directory.getRoot(), "many_records.py");
        Map<String, Long> sizes = python.dump.heap.getAllClasses().stream().collect(
            Collectors.groupingBy(type -> type.getName().split("[ \\[]")[0],
                                  Collectors.summingLong(JavaClass::getAllInstancesSize)));
        long expected = Long.parseLong(python.printed);
        assertEquals(expected, sizes.get("dict"), expected * 0.05);
    }
}
