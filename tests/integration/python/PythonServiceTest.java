import static org.junit.Assert.assertEquals;
import static org.junit.Assume.assumeFalse;

import org.graalvm.visualvm.lib.jfluid.heap.*;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;

/** VisualVM ranks the largest leak of service.py first, and names it. */
public class PythonServiceTest {
    @Rule public final TemporaryFolder directory = new TemporaryFolder();

    @Test
    public void cacheOfFramesComesFirst() throws Exception {
        PythonDump python = new PythonDump(directory.getRoot(), "service.py");
        assumeFalse("requires aiohttp, pandas and pyarrow", python.printed.isEmpty());
        String[] words = python.printed.split(" ");
        python.dump.assertLeak("the service's cache", Long.parseLong(words[0]),
                               Long.parseLong(words[1]), 0.05);
        Instance cache = python.dump.biggest();
        assertEquals("functools._lru_cache_wrapper __main__.load_report",
                     cache.getJavaClass().getName());
        assertEquals(cache, python.getGlobal("load_report"));
    }
}
