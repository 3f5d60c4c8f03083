import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertTrue;

import java.io.File;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.graalvm.visualvm.lib.jfluid.heap.GCRoot;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;

/** VisualVM finds the leaks that examples/boehm.c dumps. Each program prints an address and a size. */
public class BoehmTest {
    @Rule public final TemporaryFolder directory = new TemporaryFolder();

    private File getDumpFile() {
        return new File(directory.getRoot(), "heap.hprof");
    }

    private String runScenario(String name) throws Exception {
        return Dump.run(Dump.built("tests/integration/examples/boehm_scenarios"), getDumpFile(), name);
    }

    private void assertLeakComesFirst(String label, String printed, double tolerance) throws Exception {
        Matcher leak = Pattern.compile("at (0x\\w+), which leaks (\\d+) bytes").matcher(printed);
        assertTrue(printed, leak.find());
        Dump dump = new Dump(getDumpFile());
        dump.assertLeak(label, Long.decode(leak.group(1)), Long.parseLong(leak.group(2)), tolerance);
        assertEquals(GCRoot.JNI_GLOBAL,
                     dump.heap.getGCRoots(dump.biggest()).iterator().next().getKind());
    }

    private void assertScenarioShowsItsLeak(String name) throws Exception {
        assertLeakComesFirst(name, runScenario(name), 0.02);
    }

    private void assertDisabledCollectorIsReported(String printed) {
        assertTrue(printed, printed.contains("the collector is disabled"));
        assertFalse(getDumpFile().exists());
    }

    @Test
    public void leakComesFirstWithItsSize() throws Exception {
        assertLeakComesFirst("Boehm", Dump.run(Dump.built("examples/boehm"), getDumpFile()), 0.15);
    }

    @Test
    public void uncollectableBlockRetainsWhatItHolds() throws Exception {
        assertScenarioShowsItsLeak("uncollectable");
    }

    @Test
    public void blockInAnAddedRootRetainsWhatItHolds() throws Exception {
        assertScenarioShowsItsLeak("added-roots");
    }

    @Test
    public void blockOnAnotherThreadsStackRetainsWhatItHolds() throws Exception {
        assertScenarioShowsItsLeak("thread-stack");
    }

    @Test
    public void cycleInAnAddedRootRetainsWhatItHolds() throws Exception {
        assertScenarioShowsItsLeak("cycle");
    }

    @Test
    public void collectorDisabledByTheProgramIsAnError() throws Exception {
        assertDisabledCollectorIsReported(runScenario("disabled"));
    }

    @Test
    public void collectorDisabledByTheEnvironmentIsAnError() throws Exception {
        String program = Dump.built("tests/integration/examples/boehm_scenarios");
        assertDisabledCollectorIsReported(
                Dump.run("env", "GC_DONT_GC=1", program, getDumpFile(), "uncollectable"));
    }
}
