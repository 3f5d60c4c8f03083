import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import java.io.File;
import java.util.List;
import org.graalvm.visualvm.lib.jfluid.heap.*;
import org.junit.BeforeClass;
import org.junit.ClassRule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;

/** VisualVM shows what examples/quickstart.c tells its user to look for. */
public class DemoTest {
    @ClassRule public static final TemporaryFolder directory = new TemporaryFolder();
    static Dump dump;

    @BeforeClass
    public static void writeAndOpen() throws Exception {
        File file = new File(directory.getRoot(), "heap.hprof");
        Dump.run(Dump.built("examples/quickstart"), file);
        dump = new Dump(file);
    }

    @Test
    public void cacheRetainsNearlyEverything() {
        Instance cache = dump.global("vm.Globals", "cache");
        long globals = dump.classNamed("vm.Globals").getJavaClassId();
        assertEquals(globals, dump.biggest().getInstanceId());
        assertEquals(cache, dump.heap.getBiggestObjectsByRetainedSize(2).get(1));
        assertTrue(cache.getRetainedSize() > 250 * 16384);
        assertTrue(cache.getRetainedSize() > 0.99 * dump.heap.getSummary().getTotalLiveBytes());
    }

    @Test
    public void cacheHoldsEveryFourthSession() {
        List<Instance> sessions =
            Dump.elements(Dump.field(dump.global("vm.Globals", "cache"), "sessions"));
        assertEquals(250, sessions.size());
        for (int i = 0; i < sessions.size(); i++) {
            assertEquals(true, sessions.get(i).getValueOfField("ended"));
            assertEquals("user-" + 4 * i, Dump.text(Dump.field(sessions.get(i), "user")));
        }
    }

    @Test
    public void mainThreadHoldsTheLastSession() {
        ThreadObjectGCRoot main = dump.threads().get("main");
        assertEquals(List.of("server.handle(server.vm:12)", "server.main(server.vm:40)"),
                     Dump.stack(main));
        assertEquals(999, dump.locals(main, 0).get(0).getValueOfField("number"));
    }
}
