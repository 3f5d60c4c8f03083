import com.sun.management.HotSpotDiagnosticMXBean;
import java.lang.management.ManagementFactory;
import java.lang.ref.WeakReference;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;

/** Dumps its own heap, which has a bit of everything, to the path in its argument. */
public class SampleHeap {
    static class Base {
        boolean flag = true;
        byte tiny = -2;
        char letter = '語';
        short small = -3;
        Object value = "base";
    }

    /** A JVM writes the field name from outside the BMP as a surrogate pair. */
    static class Derived extends Base {
        int 個数 = -4;
        long 𠮷 = Long.MIN_VALUE;
        float ratio = Float.NaN;
        double value = -0.0;
    }

    static double größe = 2.5;
    static Object[] kept = {
        new Derived(),
        new WeakReference<>(SampleHeap.class),
        new boolean[] {true, false},
        new byte[3 << 20],
        new char[] {'a', '語'},
        new short[] {-1, 2},
        new int[] {-1, 2, 3},
        new long[] {-1, 1L << 40},
        new float[] {1.5f},
        new double[] {Math.PI},
        new int[2][0],
        new Derived[][] {{new Derived(), null}},
        new String[] {"", "ASCII", "café", "日本語 😀"},
    };

    static void 待つ(int depth, CountDownLatch started) {
        Object local = new Derived();
        synchronized (local) {
            if (depth > 0) {
                待つ(depth - 1, started);
            }
            started.countDown();
            while (true) {
                LockSupport.park();
            }
        }
    }

    public static void main(String[] arguments) throws Exception {
        CountDownLatch started = new CountDownLatch(3);
        for (int i = 0; i < 3; i++) {
            int depth = 20 * i;
            Thread thread = new Thread(() -> 待つ(depth, started), "作業 " + i + " 😀");
            thread.setDaemon(true);
            thread.start();
        }
        started.await();
        ManagementFactory.getPlatformMXBean(HotSpotDiagnosticMXBean.class)
                .dumpHeap(arguments[0], true);
    }
}
