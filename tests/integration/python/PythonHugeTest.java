import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import org.graalvm.visualvm.lib.jfluid.heap.*;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;

/** VisualVM sizes the str of huge_text.py, and meets no String that other readers cannot show. */
public class PythonHugeTest {
    @Rule public final TemporaryFolder directory = new TemporaryFolder();

    @Test
    public void hugeTextKeepsItsSize() throws Exception {
        PythonDump python = new PythonDump(directory.getRoot(), "huge_text.py");
        long size = Long.parseLong(python.printed);
        // In a file under 2 GiB, VisualVM's retained sizes are 32-bit, but its histogram's are not.
        long shown = python.dump.heap.getAllClasses().stream()
            .filter(type -> type.getName().startsWith("java.lang.String"))
            .mapToLong(JavaClass::getAllInstancesSize).sum();
        assertEquals(size, shown, size * 0.001);
        assertTrue(Dump.text(python.getGlobal("text")).startsWith("xxxxxxxx"));
        for (Instance string : python.dump.classNamed("java.lang.String").getInstances())
            assertTrue(string.getValueOfField("value") instanceof PrimitiveArrayInstance);
    }
}
