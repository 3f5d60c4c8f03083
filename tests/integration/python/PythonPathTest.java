import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;

import org.graalvm.visualvm.lib.jfluid.heap.*;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.ErrorCollector;
import org.junit.rules.TemporaryFolder;

/** VisualVM's path to each list of named_paths.py has the function and the variable. */
public class PythonPathTest {
    @Rule public final TemporaryFolder directory = new TemporaryFolder();
    @Rule public final ErrorCollector errors = new ErrorCollector();

    @Test
    public void eachPathHasItsFunctionAndVariable() throws Exception {
        PythonDump python = new PythonDump(directory.getRoot(), "named_paths.py");
        assertFalse(python.printed.isEmpty());
        for (String line : python.printed.lines().toList())
            errors.checkSucceeds(() -> assertPath(python.dump, line));
    }

    static Instance assertPath(Dump dump, String line) {
        String[] words = line.split(" ", 3);
        Instance target = dump.heap.getInstanceByID(Long.parseLong(words[0]));
        if (PythonDump.getReferrer(target).getJavaClass().getName().equals("cell"))
            target = PythonDump.getReferrer(target);
        Instance holder = PythonDump.getReferrer(target);
        assertEquals(words[2], holder.getJavaClass().getName());
        assertEquals(target, Dump.field(holder, words[1]));
        return holder;
    }
}
