import java.io.File;
import java.util.ArrayList;
import java.util.List;
import org.graalvm.visualvm.lib.jfluid.heap.*;

/** Runs a Python program whose first argument is the path of its dump, and opens the dump. */
final class PythonDump {
    final String printed;

    /** This is null if the program wrote no dump. */
    final Dump dump;

    PythonDump(File directory, String program, String... arguments) throws Exception {
        File file = new File(directory, "heap.hprof");
        List<Object> command = new ArrayList<>(List.of(System.getProperty("python"), "-B"));
        command.addAll(List.of("tests/integration/python/" + program, file));
        command.addAll(List.of(arguments));
        printed = Dump.run(command.toArray()).trim();
        dump = file.exists() ? new Dump(file) : null;
    }

    /** Returns the instances of all the classes that have this name. */
    List<Instance> getInstances(String className) {
        return dump.heap.getAllClasses().stream().filter(type -> type.getName().equals(className))
            .flatMap(type -> type.getInstances().stream()).toList();
    }

    Instance getGlobal(String name) {
        return Dump.field(getInstances("module __main__").get(0), name);
    }

    /** Returns a node's named value, or null. */
    static Object getValue(Instance node, String name) {
        return Dump.getFieldHolder(node).getValueOfField(name);
    }

    /** Returns the node before `object` on its shortest path from a root. */
    static Instance getReferrer(Instance object) {
        Instance referrer = object.getNearestGCRootPointer();
        boolean isPart = referrer.getJavaClass().getName().endsWith(" (fields)");
        return isPart ? referrer.getNearestGCRootPointer() : referrer;
    }
}
